package servers

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

const password = "correct-horse-battery-staple"

// populate makes objects of each way of being stored, and returns once the controllers are done with them.
func populate(t *testing.T, server *host) {
	for _, o := range [][2]string{
		{"/api/v1/namespaces/default/secrets", `{"metadata": {"name": "db"}, "stringData": {"password": "` + password + `"}}`},
		{"/api/v1/namespaces/default/services", `{"metadata": {"name": "web"}, "spec": {"type": "NodePort", "ports": [{"port": 80, "nodePort": 30080}]}}`},
		{"/apis/apiextensions.k8s.io/v1/customresourcedefinitions", `{"metadata": {"name": "boats.example.com"}, "spec": {"group": "example.com",
			"scope": "Cluster", "names": {"plural": "boats", "kind": "Boat"}, "versions": [{"name": "v1", "served": true, "storage": true,
			"schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}`},
		{"/apis/example.com/v1/boats", `{"apiVersion": "example.com/v1", "kind": "Boat", "metadata": {"name": "proa"}, "hulls": 2}`},
	} {
		eventually(t, func(ctx context.Context) error {
			return server.CoreV1().RESTClient().Post().AbsPath(o[0]).SetHeader("Content-Type", "application/json").Body([]byte(o[1])).Do(ctx).Error()
		})
	}
	last := everything(t, server)
	eventually(t, func(context.Context) error {
		before := last
		if last = everything(t, server); !cmp.Equal(before, last) {
			return errors.New("objects are still changing")
		}
		return nil
	})
}

// everything returns all objects as JSON, but for those that say where and when the servers run.
func everything(t *testing.T, server *host) map[string]string {
	config := rest.CopyConfig(server.config)
	config.WarningHandler = rest.NoWarnings{}
	lists, err := server.Discovery().ServerPreferredResources()
	must(t, err)
	all := map[string]string{}
	for _, list := range lists {
		version, _ := schema.ParseGroupVersion(list.GroupVersion)
		for _, r := range list.APIResources {
			if !slices.Contains(r.Verbs, "watch") {
				continue
			}
			objects, err := dynamic.NewForConfigOrDie(config).Resource(version.WithResource(r.Name)).List(t.Context(), metav1.ListOptions{})
			must(t, err)
			for _, o := range objects.Items {
				if name := o.GetName(); name != "proa-backup" && (name != "kubernetes" || !strings.HasPrefix(r.Name, "endpoint")) {
					data, _ := o.MarshalJSON()
					all[fmt.Sprint(r.Name, " ", o.GetNamespace(), "/", name)] = string(data)
				}
			}
		}
	}
	return all
}

// wantSame checks that no object has gone or changed. A Secret has a new revision after a rotation.
func wantSame(t *testing.T, before, after map[string]string) {
	t.Helper()
	for name, was := range before {
		is := after[name]
		if strings.HasPrefix(name, "secrets ") {
			was, _, _ = strings.Cut(was, `"resourceVersion"`)
			is, _, _ = strings.Cut(is, `"resourceVersion"`)
		}
		if is != was {
			t.Errorf("%s was\n%s\nand is\n%s", name, was, is)
		}
	}
	if before["boats /proa"] == "" {
		t.Errorf("only %d objects were compared", len(before))
	}
}

// wantPrivate checks that nobody else can read a server's data, and that no secret lies about in the clear.
func wantPrivate(t *testing.T, server *host) {
	must(t, filepath.WalkDir(server.dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == server.dir {
			return err
		}
		info, err := entry.Info()
		if err == nil && filepath.Dir(path) == server.dir && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %s", path, info.Mode())
		}
		if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(password)) {
			t.Errorf("%s holds a Secret in the clear", path)
		}
		return nil
	}))
	for _, secret := range []string{password, "PRIVATE KEY", "proa1."} {
		if strings.Contains(server.log(), secret) {
			t.Errorf("the log has %q", secret)
		}
	}
}

func wantPorts(t *testing.T, server *host, want ...int) {
	t.Helper()
	var open []int
	for _, table := range []string{"tcp", "tcp6", "udp", "udp6"} {
		text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/net/%s", server.process.Process.Pid, table))
		for line := range strings.Lines(string(text)) {
			if fields := strings.Fields(line); fields[3] == "0A" || fields[3] == "07" && table[0] == 'u' { // listening, or unconnected
				port, _ := strconv.ParseInt(fields[1][len(fields[1])-4:], 16, 32)
				open = append(open, int(port))
			}
		}
	}
	if slices.Sort(open); !slices.Equal(open, want) {
		t.Errorf("the open ports are %v, not %v", open, want)
	}
}

func TestABackupRestoresOnAnotherHost(t *testing.T) {
	old, file := newHost(t).up("-v"), filepath.Join(t.TempDir(), "backup")
	wantPorts(t, old, 6443)
	token := old.run("token")
	n := joinNode(t, old, t.TempDir(), token)
	schedules(t, old)
	populate(t, old)
	bearer, err := old.CoreV1().ServiceAccounts("default").CreateToken(t.Context(), "default", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	must(t, err)
	before := everything(t, old)
	old.run("backup", file)
	wantPrivate(t, old)
	old.refuses("another proa is using", "restore", file, "--replace")
	lost, err := old.CoreV1().ConfigMaps("default").Create(t.Context(), &corev1.ConfigMap{ObjectMeta: named("later")}, metav1.CreateOptions{})
	must(t, err)
	old.kill()
	n.stop()
	must(t, os.RemoveAll(old.dir))

	next := newHost(t)
	next.run("restore", file)
	wantSame(t, before, everything(t, next.up()))
	// The old kubeconfig, a pod's token and the node's key all still count.
	admin := rest.CopyConfig(old.config)
	admin.Host = next.url()
	events, err := kubernetes.NewForConfigOrDie(admin).CoreV1().ConfigMaps("default").Watch(t.Context(), metav1.ListOptions{ResourceVersion: lost.ResourceVersion})
	must(t, err)
	if event := <-events.ResultChan(); event.Type != watch.Error || !apierrors.IsResourceExpired(apierrors.FromObject(event.Object)) {
		t.Errorf("a client from before the restore was not made to list again: %v", event)
	}
	pod := rest.AnonymousClientConfig(admin)
	pod.BearerToken = bearer.Status.Token
	_, err = kubernetes.NewForConfigOrDie(pod).AuthenticationV1().SelfSubjectReviews().Create(t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	must(t, err)
	joinNode(t, next, n.dir, "").worksWith(t, next)

	// Nothing is replaced by accident, or by a damaged file.
	next.stop()
	next.run("backup", file)
	next.refuses("--replace", "restore", file)
	data, err := os.ReadFile(file)
	must(t, errors.Join(err, os.WriteFile(file+".cut", data[:len(data)-4], 0o600)))
	next.refuses("damaged", "restore", file+".cut", "--replace")
	if output := next.run("restore", file, "--replace"); !strings.Contains(output, "set-aside") {
		t.Errorf("it said: %s", output)
	}
	wantSame(t, before, everything(t, next.up()))
}

func wantPassword(t *testing.T, server *host) {
	t.Helper()
	secret, err := server.CoreV1().Secrets("default").Get(t.Context(), "db", metav1.GetOptions{})
	if err != nil || string(secret.Data["password"]) != password {
		t.Errorf("got %v, %v", secret, err)
	}
}

func TestAfterARotationTheOldKeyOpensNothing(t *testing.T) {
	server := newHost(t).up()
	populate(t, server)
	path := filepath.Join(server.dir, "keys.json")
	old, err := os.ReadFile(path)
	must(t, err)
	server.run("server", "rotate-key")
	server.kill()

	var keys map[string]any
	rotated, err := os.ReadFile(path)
	must(t, errors.Join(err, json.Unmarshal(rotated, &keys), os.WriteFile(path, old, 0o600)))
	server.refuses("not encrypted with any key", server.serverArgs("up")...)
	must(t, os.Remove(path))
	server.refuses("keys.json is missing", server.serverArgs("up")...)
	keys["secrets"] = keys["secrets"].([]any)[:1]
	newOnly, err := json.Marshal(keys)
	must(t, errors.Join(err, os.WriteFile(path, newOnly, 0o600)))
	wantPassword(t, server.up())
}

func TestTwoProasCannotShareADataDirectory(t *testing.T) {
	server := newHost(t).up()
	server.refuses("another proa is using "+server.dir, server.serverArgs("up", "--listen", ":7443")...)
}

func TestAFullDiskRefusesWritesKeepsReadsAndRecovers(t *testing.T) {
	server := newHost(t)
	must(t, unix.Mount("tmpfs", server.dir, "tmpfs", 0, "size=32m"))
	t.Cleanup(func() { _ = unix.Unmount(server.dir, unix.MNT_DETACH) })
	populate(t, server.up())
	ballast := filepath.Join(server.dir, "ballast")
	if err := os.WriteFile(ballast, make([]byte, 32<<20), 0o600); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}
	configMaps, written := server.CoreV1().ConfigMaps("default"), 0
	write := func(ctx context.Context) error {
		_, err := configMaps.Create(ctx, &corev1.ConfigMap{GenerateName: "c-", Labels: map[string]string{"bulk": ""},
			Data: map[string]string{"bulk": strings.Repeat("x", 200<<10)}}, metav1.CreateOptions{})
		if err == nil {
			written++
		}
		return err
	}
	err := write(t.Context())
	for ; err == nil; err = write(t.Context()) {
	}
	if !apierrors.IsServiceUnavailable(err) || !strings.Contains(err.Error(), "no space left on device") {
		t.Errorf("the refusal was: %v", err)
	}
	wantPassword(t, server)
	server.stop()
	wantPassword(t, server.up())

	must(t, os.Remove(ballast))
	eventually(t, write)
	server.kill()
	server.up()
	eventually(t, func(ctx context.Context) error {
		list, err := configMaps.List(ctx, metav1.ListOptions{LabelSelector: "bulk"})
		if err == nil && len(list.Items) < written {
			t.Errorf("%d of %d are left", len(list.Items), written)
		}
		return err
	})
}

// The archives are never changed. A release that changes a format adds one, with PROA_KEEP_FORMAT=N.
func TestTheDataOfEachReleasedFormatStillOpens(t *testing.T) {
	if format := os.Getenv("PROA_KEEP_FORMAT"); format != "" {
		keepFormat(t, format)
	}
	archives, _ := filepath.Glob("testdata/format-*.tar.gz")
	backups, _ := filepath.Glob("testdata/format-*.backup")
	if len(archives) < 2 || len(backups) < 1 {
		t.Fatal("the kept data is missing")
	}
	for _, path := range slices.Concat(archives, backups) {
		t.Run(filepath.Base(path), func(t *testing.T) {
			server := newHost(t)
			if slices.Contains(backups, path) {
				server.run("restore", path)
			} else {
				must(t, exec.Command("tar", "-xf", path, "-C", server.dir).Run())
			}
			wantPassword(t, server.up())
			all := everything(t, server)
			if !strings.Contains(all["boats /proa"], `"hulls":2`) || !strings.Contains(all["services default/web"], `"nodePort":30080`) {
				t.Errorf("got %s and %s", all["boats /proa"], all["services default/web"])
			}
			joinNode(t, server, t.TempDir(), server.run("token")).worksWith(t, server)
			schedules(t, server)
		})
	}
}

func keepFormat(t *testing.T, format string) {
	server, prefix := newHost(t).up(), "testdata/format-"+format
	archive := func(name string) {
		server.stop()
		must(t, exec.Command("tar", "--sparse", "--exclude=admin.conf", "--exclude=set-aside", "-czf", prefix+name, "-C", server.dir, ".").Run())
	}
	populate(t, server)
	server.run("backup", prefix+".backup")
	archive("-pebble.tar.gz")
	server.up("--etcd", "embedded")
	archive("-etcd.tar.gz")
}
