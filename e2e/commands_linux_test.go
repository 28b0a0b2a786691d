package e2e

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"io/fs"
	"log"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/nftables"
	"github.com/rogpeppe/go-internal/testscript"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

type script = testscript.TestScript

// commands returns what scripts can use besides testscript's own.
func commands() map[string]func(*script, bool, []string) {
	var p proa
	all := map[string]func(*script, bool, []string){}
	plain := map[string]func(*script, []string){
		"up":         p.up,                                                        // up FLAG...: start proa, and wait until it is ready
		"down":       func(ts *script, _ []string) { p.end(ts, syscall.SIGTERM) }, // stop it
		"crash":      p.crash,                                                     // crash FILE: kill -9 amid writes, and list those acknowledged
		"eventually": eventually,                                                  // eventually PATTERN PROGRAM...: until its output matches
		"get":        get,                                                         // get URL [TOKEN]: once it answers, print the status and the body
		"footprint":  saveFootprint,                                               // footprint FILE: note what is on the machine
		"restored":   restored,                                                    // restored FILE: until the machine is like that again
		"registry":   serveRegistry,                                               // serve tool:1 at 127.0.0.1:5000
	}
	maps.Copy(plain, nodeCommands(&p))
	for name, run := range plain {
		all[name] = func(ts *script, negated bool, args []string) {
			if negated {
				ts.Fatalf("%s cannot be negated", name)
			}
			run(ts, args)
		}
	}
	return all
}

type proa struct{ cmd *exec.Cmd }

func (p *proa) up(ts *script, flags []string) {
	logFile, err := os.CreateTemp(ts.Getenv("TMPDIR"), "log")
	ts.Check(err)
	ts.Defer(func() { ts.Logf("proa's log:\n%s", ts.ReadFile(logFile.Name())) })
	p.cmd = exec.Command("proa", append([]string{"up"}, flags...)...)
	p.cmd.Dir, p.cmd.Stderr = ts.MkAbs("."), logFile
	output, err := p.cmd.StdoutPipe()
	ts.Check(err)
	ts.Check(p.cmd.Start())
	if line, _ := bufio.NewReader(output).ReadString('\n'); !strings.HasPrefix(line, "ready") {
		ts.Fatalf("proa up printed %q, and:\n%s", line, ts.ReadFile(logFile.Name()))
	}
}

func (p *proa) end(ts *script, signal syscall.Signal) {
	ts.Check(p.cmd.Process.Signal(signal))
	if err := p.cmd.Wait(); signal != syscall.SIGKILL {
		ts.Check(err)
	}
}

func (p *proa) crash(ts *script, args []string) {
	config, err := clientcmd.BuildConfigFromFlags("", ts.Getenv("KUBECONFIG"))
	ts.Check(err)
	client, err := rest.HTTPClientFor(config)
	ts.Check(err)
	acknowledged := make(chan string)
	var writers sync.WaitGroup
	for writer := range 8 {
		writers.Go(func() {
			for i := 0; ; i++ {
				name := fmt.Sprintf("write-%d-%d", writer, i)
				response, err := client.Post(config.Host+"/api/v1/namespaces/default/configmaps", "application/json",
					strings.NewReader(fmt.Sprintf(`{"metadata": {"name": %q}}`, name)))
				if err != nil || response.Body.Close() != nil || response.StatusCode != http.StatusCreated {
					return
				}
				acknowledged <- "configmap/" + name + "\n"
			}
		})
	}
	go func() { writers.Wait(); close(acknowledged) }()
	const enough = 300
	var names []string
	for name := range acknowledged {
		if names = append(names, name); len(names) == enough {
			p.end(ts, syscall.SIGKILL)
		}
	}
	if len(names) < enough {
		ts.Fatalf("only %d writes succeeded", len(names))
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(strings.Join(names, "")), 0o600))
}

// retry calls try until it has no complaint.
func retry(ts *script, try func() (complaint string)) {
	for deadline := time.After(time.Minute); ; {
		complaint := try()
		if complaint == "" {
			return
		}
		select {
		case <-deadline:
			ts.Fatalf("gave up: %s", complaint)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func eventually(ts *script, args []string) {
	pattern, err := regexp.Compile("(?m)" + args[0])
	ts.Check(err)
	retry(ts, func() string {
		cmd := exec.Command(args[1], args[2:]...)
		cmd.Dir, cmd.Env = ts.MkAbs("."), append(os.Environ(), "HOME="+ts.Getenv("HOME"))
		output, err := cmd.CombinedOutput()
		if !pattern.Match(output) {
			return fmt.Sprintf("%v, with the output:\n%s", err, output)
		}
		_, _ = ts.Stdout().Write(output)
		return ""
	})
}

func get(ts *script, args []string) {
	request, err := http.NewRequest(http.MethodGet, args[0], nil)
	ts.Check(err)
	if len(args) > 1 {
		request.Header.Set("Authorization", "Bearer "+args[1])
	}
	stranger := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}
	retry(ts, func() string {
		response, err := stranger.Do(request)
		if err != nil {
			return err.Error()
		}
		defer func() { _ = response.Body.Close() }()
		_, _ = fmt.Fprintln(ts.Stdout(), response.Status)
		_, _ = io.Copy(ts.Stdout(), response.Body)
		return ""
	})
}

// footprint lists the machine's processes, mounts, links, rules and cgroups, and the pods' folders.
// It leaves out the supervisor, which starts in the background.
func footprint(ts *script) (lines []string) {
	note := func(kind, what string) { lines = append(lines, kind+" "+what) }
	processes, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range processes {
		if line, _ := os.ReadFile(file); len(line) > 0 && !strings.Contains(string(line), "\x00supervisor\x00") {
			note("process", strings.ReplaceAll(string(line), "\x00", " "))
		}
	}
	for mount := range strings.Lines(ts.ReadFile("/proc/self/mounts")) {
		note("mount", strings.Fields(mount)[1])
	}
	links, err := net.Interfaces()
	ts.Check(err)
	for _, link := range links {
		note("link", link.Name)
	}
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && entry.Name() != "proa" { // on v2, where every process moves
			note("cgroup", path)
		}
		return nil
	})
	for _, pattern := range []string{"/var/lib/kubelet/pods/*", "/var/log/pods/*", "/var/log/containers/*", "/var/lib/proa/runtime/containers/*"} {
		files, _ := filepath.Glob(pattern)
		lines = append(lines, files...)
	}
	var nft nftables.Conn
	chains, _ := nft.ListChains()
	for _, chain := range chains {
		rules, _ := nft.GetRules(chain.Table, chain)
		note("chain", fmt.Sprint(chain.Name, " of ", len(rules)))
	}
	tables, _ := nft.ListTables()
	for _, table := range tables {
		sets, _ := nft.GetSets(table)
		for _, set := range sets {
			elements, _ := nft.GetSetElements(set)
			note("set", fmt.Sprint(set.Name, " of ", len(elements)))
		}
	}
	return lines
}

func saveFootprint(ts *script, args []string) {
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(strings.Join(footprint(ts), "\n")), 0o600))
}

func restored(ts *script, args []string) {
	before := strings.Split(ts.ReadFile(args[0]), "\n")
	retry(ts, func() string {
		return strings.Join(slices.DeleteFunc(footprint(ts), func(line string) bool { return slices.Contains(before, line) }), "\n")
	})
}

func serveRegistry(ts *script, _ []string) {
	stop, err := startRegistry(ts.Getenv(imagesVariable))
	ts.Check(err)
	ts.Defer(stop)
}

func startRegistry(images string) (stop func(), err error) {
	img, err := tarball.ImageFromPath(filepath.Join(images, "tool1.tar"), nil)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:5000")
	if err != nil {
		return nil, err
	}
	server := &http.Server{Handler: registry.New(registry.Logger(log.New(io.Discard, "", 0))), ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	return func() { _ = server.Close() }, remote.Write(name.MustParseReference("127.0.0.1:5000/library/tool:1"), img)
}
