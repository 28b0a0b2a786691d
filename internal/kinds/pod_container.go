package kinds

import (
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

func (s *podScope) checkContainers(spec Check) {
	if len(s.Containers) == 0 {
		spec.At(regularList).Required("")
	}
	var names seen[string]
	checkName := func(c Check, name string) {
		if names.again(name) {
			c.At("name").Duplicate(name)
		}
	}
	for i := range s.Containers {
		c, container := spec.At(regularList).Index(i), &s.Containers[i]
		s.checkContainer(c, container)
		checkRestartRules(c, container)
		s.checkProbesAndHooks(c, container)
		checkName(c, container.Name)
	}
	checkHostPorts(spec.At(regularList), s.Containers)
	if s.HostNetwork {
		s.checkHostNetworkPorts(spec.At(regularList))
	}

	for i := range s.InitContainers {
		c, container := spec.At(initList).Index(i), &s.InitContainers[i]
		s.checkContainer(c, container)
		checkRestartRules(c, container)
		checkName(c, container.Name)
		checkHostPorts(spec.At(initList), s.InitContainers[i:i+1]) // they run one at a time
		if isSidecar(container) {
			s.checkProbesAndHooks(c, container)
		} else {
			checkRunsToCompletion(c, container)
		}
	}

	for i := range s.EphemeralContainers {
		c, container := spec.At(ephemeralList).Index(i), &s.EphemeralContainers[i]
		s.checkContainer(c, (*corev1.Container)(&container.EphemeralContainerCommon))
		s.checkEphemeral(c, container)
		checkName(c, container.Name)
	}
}

func (s *podScope) checkContainer(c Check, container *corev1.Container) {
	if !isDNSLabel(container.Name) && c.At("name").NotEmpty(container.Name) {
		c.At("name").DNSLabel(container.Name)
	}
	if container.Image == "" {
		c.At("image").Required("")
	} else if s.pod != nil && strings.TrimSpace(container.Image) != container.Image {
		c.At("image").Invalid(container.Image, "must not have leading or trailing whitespace")
	}
	requiredOneOf(c.At("terminationMessagePolicy"), container.TerminationMessagePolicy,
		corev1.TerminationMessageReadFile, corev1.TerminationMessageFallbackToLogsOnError)
	checkPullPolicy(c.At("imagePullPolicy"), container.ImagePullPolicy)
	checkContainerPorts(c.At("ports"), container.Ports)
	s.checkEnv(c, container)
	s.checkMounts(c, container)
	checkResources(c.At("resources"), &container.Resources, s.ResourceClaims, checkContainerResourceName)
	s.checkResizePolicy(c, container.ResizePolicy)
	if container.SecurityContext != nil {
		checkContainerSecurity(c.At("securityContext"), container.SecurityContext, s.PodSpec)
	}
}

func checkPullPolicy(c Check, policy corev1.PullPolicy) {
	requiredOneOf(c, policy, corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever)
}

func checkContainerPorts(c Check, ports []corev1.ContainerPort) {
	var names seen[string]
	for i, p := range ports {
		c := c.Index(i)
		if p.Name != "" {
			before := c.Errors()
			if c.At("name").PortName(p.Name); c.Errors() == before && names.again(p.Name) {
				c.At("name").Duplicate(p.Name)
			}
		}
		if p.ContainerPort == 0 {
			c.At("containerPort").Required("")
		} else {
			c.At("containerPort").Port(p.ContainerPort)
		}
		if p.HostPort != 0 {
			c.At("hostPort").Port(p.HostPort)
		}
		checkPortProtocol(c.At("protocol"), p.Protocol)
	}
}

func checkHostPorts(c Check, containers []corev1.Container) {
	var taken seen[string]
	for i := range containers {
		for j := range containers[i].Ports {
			if p := &containers[i].Ports[j]; p.HostPort != 0 && taken.again(hostSocket(p)) {
				c.Index(i).At("ports").Index(j).At("hostPort").Duplicate(hostSocket(p))
			}
		}
	}
}

func (s *podScope) checkHostNetworkPorts(c Check) {
	for i := range s.Containers {
		for j, p := range s.Containers[i].Ports {
			if p.HostPort != p.ContainerPort && (s.pod != nil || p.HostPort != 0) {
				c.Index(i).At("ports").Index(j).At("hostPort").Invalid(p.HostPort, "must match `containerPort` when `hostNetwork` is true")
			}
		}
	}
}

func (s *podScope) checkResizePolicy(c Check, policies []corev1.ContainerResizePolicy) {
	var names seen[corev1.ResourceName]
	for i, p := range policies {
		c := c.At("resizePolicy")
		if names.again(p.ResourceName) {
			c.Index(i).Duplicate(p.ResourceName)
		}
		requiredOneOf(c, p.ResourceName, corev1.ResourceCPU, corev1.ResourceMemory)
		requiredOneOf(c, p.RestartPolicy, corev1.NotRequired, corev1.RestartContainer)
		if s.RestartPolicy == corev1.RestartPolicyNever && p.RestartPolicy != corev1.NotRequired {
			c.Invalid(p.RestartPolicy, "must be 'NotRequired' when pod `restartPolicy` is 'Never'")
		}
	}
}

func checkRestartRules(c Check, container *corev1.Container) {
	rules := container.RestartPolicyRules
	if container.RestartPolicy != nil {
		oneOf(c.At("restartPolicy"), *container.RestartPolicy,
			corev1.ContainerRestartPolicyAlways, corev1.ContainerRestartPolicyNever, corev1.ContainerRestartPolicyOnFailure)
	} else if len(rules) > 0 {
		c.At("restartPolicy").Required("must specify restartPolicy when restart rules are used")
	}
	c.At("restartPolicyRules").MaxItems(len(rules), 20)
	for i, rule := range rules {
		c := c.At("restartPolicyRules").Index(i)
		oneOf(c.At("action"), rule.Action, corev1.ContainerRestartRuleActionRestart, corev1.ContainerRestartRuleActionRestartAllContainers)
		if c = c.At("exitCodes"); rule.ExitCodes == nil {
			c.Required("must be specified")
			continue
		}
		oneOf(c.At("operator"), rule.ExitCodes.Operator, corev1.ContainerRestartRuleOnExitCodesOpIn, corev1.ContainerRestartRuleOnExitCodesOpNotIn)
		c.At("values").MaxItems(len(rule.ExitCodes.Values), 255)
	}
}

// probeNames go with [probesOf].
func probeNames() [3]string { return [...]string{"livenessProbe", "readinessProbe", "startupProbe"} }

func checkRunsToCompletion(c Check, container *corev1.Container) {
	const why = "may not be set for init containers without restartPolicy=Always"
	if container.Lifecycle != nil {
		c.At("lifecycle").Forbidden(why)
	}
	for i, p := range probesOf(container) {
		if p != nil {
			c.At(probeNames()[i]).Forbidden(why)
		}
	}
	for i, p := range container.ResizePolicy {
		if p.RestartPolicy == corev1.RestartContainer {
			c.At("resizePolicy").Index(i).At("restartPolicy").
				Invalid(p.RestartPolicy, "must not be set to 'RestartContainer' for non-sidecar initContainers")
		}
	}
}

func (s *podScope) checkEphemeral(c Check, e *corev1.EphemeralContainer) {
	const why = "cannot be set for an Ephemeral Container"
	isTarget := func(other corev1.Container) bool { return other.Name == e.TargetContainerName }
	if e.TargetContainerName != "" && !slices.ContainsFunc(s.Containers, isTarget) && !slices.ContainsFunc(s.InitContainers, isTarget) {
		c.At("targetContainerName").NotFound(e.TargetContainerName)
	}
	for name, set := range map[string]bool{
		"ports": e.Ports != nil, "resources": !reflect.ValueOf(e.Resources).IsZero(), "resizePolicy": e.ResizePolicy != nil,
		"restartPolicy": e.RestartPolicy != nil, "restartPolicyRules": e.RestartPolicyRules != nil, "lifecycle": e.Lifecycle != nil,
		"livenessProbe": e.LivenessProbe != nil, "readinessProbe": e.ReadinessProbe != nil, "startupProbe": e.StartupProbe != nil,
	} {
		if set {
			c.At(name).Forbidden(why)
		}
	}
	for i, mount := range e.VolumeMounts {
		if mount.SubPath != "" {
			c.At("volumeMounts").Index(i).At("subPath").Forbidden(why)
		}
		if mount.SubPathExpr != "" {
			c.At("volumeMounts").Index(i).At("subPathExpr").Forbidden(why)
		}
	}
}

func (s *podScope) checkProbesAndHooks(c Check, container *corev1.Container) {
	for i, p := range probesOf(container) {
		if p != nil {
			s.checkProbe(c.At(probeNames()[i]), p, probeNames()[i] == "readinessProbe")
		}
	}
	checkHook := func(name string, h *corev1.LifecycleHandler) {
		if h != nil {
			s.checkHandler(c.At("lifecycle", name), corev1.ProbeHandler{Exec: h.Exec, HTTPGet: h.HTTPGet, TCPSocket: h.TCPSocket}, h.Sleep)
		}
	}
	if hooks := container.Lifecycle; hooks != nil {
		checkHook("postStart", hooks.PostStart)
		checkHook("preStop", hooks.PreStop)
	}
}

func (s *podScope) checkProbe(c Check, p *corev1.Probe, readiness bool) {
	s.checkHandler(c, p.ProbeHandler, nil)
	notNegative(c.At("initialDelaySeconds"), p.InitialDelaySeconds)
	notNegative(c.At("timeoutSeconds"), p.TimeoutSeconds)
	notNegative(c.At("periodSeconds"), p.PeriodSeconds)
	notNegative(c.At("successThreshold"), p.SuccessThreshold)
	notNegative(c.At("failureThreshold"), p.FailureThreshold)
	if grace := p.TerminationGracePeriodSeconds; grace != nil {
		if *grace <= 0 {
			c.At("terminationGracePeriodSeconds").Invalid(*grace, "must be greater than 0")
		}
		if readiness {
			c.At("terminationGracePeriodSeconds").Invalid(*grace, "must not be set for readinessProbes")
		}
	}
	if !readiness && p.SuccessThreshold != 1 {
		c.At("successThreshold").Invalid(p.SuccessThreshold, "must be 1")
	}
}

func (s *podScope) checkHandler(c Check, h corev1.ProbeHandler, sleep *corev1.SleepAction) {
	u := union{Check: c, noun: "handler"}
	if c, ok := u.member("exec", h.Exec != nil); ok && len(h.Exec.Command) == 0 {
		c.At("command").Required("")
	}
	if c, ok := u.member("httpGet", h.HTTPGet != nil); ok {
		c.At("port").PortOrName(h.HTTPGet.Port)
		oneOf(c.At("scheme"), h.HTTPGet.Scheme, corev1.URISchemeHTTP, corev1.URISchemeHTTPS)
		for _, header := range h.HTTPGet.HTTPHeaders {
			c.At("httpHeaders").Problems(header.Name, validation.IsHTTPHeaderName(header.Name))
		}
	}
	if c, ok := u.member("tcpSocket", h.TCPSocket != nil); ok {
		c.At("port").PortOrName(h.TCPSocket.Port)
	}
	if c, ok := u.member("grpc", h.GRPC != nil); ok {
		c.At("port").Port(h.GRPC.Port)
	}
	if c, ok := u.member("sleep", sleep != nil); ok {
		if grace := *orZero(s.TerminationGracePeriodSeconds); sleep.Seconds < 0 || sleep.Seconds > grace {
			c.Invalidf(sleep.Seconds, "must be non-negative and less than terminationGracePeriodSeconds (%d)", grace)
		}
	}
	u.require()
}

func (s *podScope) checkMounts(container Check, of *corev1.Container) {
	var paths seen[string]
	for i := range of.VolumeMounts {
		m, list := &of.VolumeMounts[i], container.At("volumeMounts")
		c := list.Index(i)
		if s.volumes[m.Name] == nil {
			c.At("name").NotEmpty(m.Name)
			c.At("name").NotFound(m.Name)
		}
		c.At("mountPath").NotEmpty(m.MountPath)
		if paths.again(m.MountPath) {
			c.At("mountPath").Invalid(m.MountPath, "must be unique")
		}
		if slices.ContainsFunc(of.VolumeDevices, func(d corev1.VolumeDevice) bool { return d.Name == m.Name }) {
			c.At("name").Invalid(m.Name, "must not already exist in volumeDevices")
		}
		if slices.ContainsFunc(of.VolumeDevices, func(d corev1.VolumeDevice) bool { return d.DevicePath == m.MountPath }) {
			c.At("mountPath").Invalid(m.MountPath, "must not already exist as a path in volumeDevices")
		}
		// From here on upstream's paths lack the index.
		if m.SubPath != "" {
			checkDescends(list.At("subPath"), m.SubPath)
		}
		if m.SubPathExpr != "" {
			if m.SubPath != "" {
				c.At("subPathExpr").Invalid(m.SubPathExpr, "subPathExpr and subPath are mutually exclusive")
			}
			checkDescends(list.At("subPathExpr"), m.SubPathExpr)
		}
		checkMountModes(list, m, of)
	}
	s.checkDevices(container, of)
}

func checkMountModes(c Check, m *corev1.VolumeMount, of *corev1.Container) {
	if mode := m.MountPropagation; mode != nil {
		c := c.At("mountPropagation")
		oneOf(c, *mode, corev1.MountPropagationBidirectional, corev1.MountPropagationHostToContainer, corev1.MountPropagationNone)
		if *mode == corev1.MountPropagationBidirectional && !isTrue(orZero(of.SecurityContext).Privileged) {
			c.Forbidden("Bidirectional mount propagation is available only to privileged containers")
		}
	}
	if mode := m.RecursiveReadOnly; mode != nil && *mode != corev1.RecursiveReadOnlyDisabled {
		c := c.At("recursiveReadOnly")
		if !oneOf(c, *mode, corev1.RecursiveReadOnlyDisabled, corev1.RecursiveReadOnlyEnabled, corev1.RecursiveReadOnlyIfPossible) {
			return
		}
		if !m.ReadOnly {
			c.Forbidden("may only be specified when readOnly is true")
		}
		if m.MountPropagation != nil && *m.MountPropagation != corev1.MountPropagationNone {
			c.Forbidden("may only be specified when mountPropagation is None or not specified")
		}
	}
}

func (s *podScope) checkDevices(container Check, of *corev1.Container) {
	var names, paths seen[string]
	for i, d := range of.VolumeDevices {
		c := container.At("volumeDevices").Index(i)
		name, path := c.At("name"), c.At("devicePath")
		if name.NotEmpty(d.Name) && names.again(d.Name) {
			name.Invalid(d.Name, "must be unique")
		}
		if v := s.volumes[d.Name]; v == nil {
			name.NotFound(d.Name)
		} else if v.PersistentVolumeClaim == nil && v.Ephemeral == nil {
			name.Invalid(d.Name, "can only use volume source type of PersistentVolumeClaim or Ephemeral for block mode")
		}
		path.NotEmpty(d.DevicePath)
		if stepsBack(d.DevicePath) {
			path.Invalid(d.DevicePath, "can not contain backsteps ('..')")
		} else if paths.again(d.DevicePath) {
			path.Invalid(d.DevicePath, "must be unique")
		}
		if slices.ContainsFunc(of.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == d.Name }) {
			name.Invalid(d.Name, "must not already exist in volumeMounts")
		}
		if slices.ContainsFunc(of.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == d.DevicePath }) {
			path.Invalid(d.DevicePath, "must not already exist as a path in volumeMounts")
		}
	}
}
