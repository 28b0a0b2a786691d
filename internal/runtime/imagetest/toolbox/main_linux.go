// Command toolbox is what runs in the containers of tests. Its arguments are steps with a comma
// between them, as in "tool echo hello , exit 3". The first step that fails ends it with code 1.
package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

func main() {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGUSR1)
	for args := os.Args[1:]; len(args) > 0; {
		end := slices.Index(append(args, ","), ",")
		if err := step(args[0], args[1:end], stop); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		args = args[min(end+1, len(args)):]
	}
}

func number(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}

func step(name string, args []string, stop chan os.Signal) (err error) {
	switch name {
	case "echo":
		fmt.Println(strings.Join(args, " "))
	case "warn":
		fmt.Fprintln(os.Stderr, strings.Join(args, " "))
	case "exit":
		os.Exit(number(args[0]))
	case "wait": // for a signal
		fmt.Println("got", <-stop)
	case "tick": // prints 1, 2, 3 and so on, until a signal, with 10 or this many milliseconds between
		for i := 1; len(stop) == 0; i++ {
			fmt.Println(i)
			time.Sleep(time.Duration(number(append(slices.Clip(args), "10")[0])) * time.Millisecond)
		}
	case "await": // a file
		for _, err := os.Stat(args[0]); err != nil; _, err = os.Stat(args[0]) {
			time.Sleep(20 * time.Millisecond)
		}
	case "flood": // prints this many MiB
		for range number(args[0]) << 10 {
			fmt.Println(strings.Repeat("x", 1023))
		}
	case "eat": // touches this many MiB
		runtime.KeepAlive(slices.Repeat([]byte{1}, number(args[0])<<20))
	case "spawn": // leaves this many processes behind
		for i := 0; i < number(args[0]) && err == nil; i++ {
			child := exec.Command("/bin/tool", "wait")
			child.Stdout = os.Stdout
			err = child.Start()
		}
	case "env":
		fmt.Println(os.Getenv(args[0]))
	case "id":
		groups, _ := os.Getgroups()
		fmt.Println(os.Getuid(), os.Getgid(), groups)
	case "unshare":
		err = syscall.Unshare(syscall.CLONE_FS)
	case "serve": // the files in a folder, at an address
		go func() { panic(http.ListenAndServe(args[1], http.FileServer(http.Dir(args[0])))) }()
	case "get": // a URL, as the service account whose folder is named, if one is
		err = get(args[0], args[1:])
	case "pester": // gets a URL on one new connection after another, until a signal
		pester(args[0], stop)
	default:
		err = fileStep(name, args)
	}
	return err
}

func fileStep(name string, args []string) error {
	show := func(text string, err error) error {
		if err == nil {
			fmt.Println(text)
		}
		return err
	}
	switch name {
	case "cat":
		file, err := os.Stdin, error(nil)
		if len(args) > 0 {
			file, err = os.Open(args[0])
		}
		if err == nil {
			_, err = io.Copy(os.Stdout, file)
		}
		return err
	case "write":
		return os.WriteFile(args[0], []byte(args[1]+"\n"), 0o644)
	case "fill": // with this many MiB
		return os.WriteFile(args[0], make([]byte, number(args[1])<<20), 0o644)
	case "readlink":
		return show(os.Readlink(args[0]))
	case "ls":
		entries, err := os.ReadDir(args[0])
		var names []string
		for _, e := range entries {
			names = append(names, e.Name())
		}
		return show(strings.Join(names, " "), err)
	case "stat":
		var stat syscall.Stat_t
		err := syscall.Stat(args[0], &stat)
		return show(fmt.Sprintf("%d:%d %o", stat.Uid, stat.Gid, stat.Mode&0o7777), err)
	case "mknod": // makes a character device with a major and a minor number, and opens it
		if err := syscall.Mknod(args[0], syscall.S_IFCHR|0o600, number(args[1])<<8|number(args[2])); err != nil {
			return err
		}
		_, err := os.Open(args[0])
		return err
	}
	return errors.New("unknown step " + name)
}

func get(url string, account []string) error {
	request, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	if len(account) > 0 {
		token, err := os.ReadFile(account[0] + "/token")
		if err := errors.Join(err, os.Setenv("SSL_CERT_FILE", account[0]+"/ca.crt")); err != nil {
			return err
		}
		request.Header.Set("Authorization", "Bearer "+string(token))
	}
	response, err := (&http.Client{Timeout: 10 * time.Second}).Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	fmt.Println(response.Status)
	_, err = io.Copy(os.Stdout, response.Body)
	return err
}

// pester prints each failure, and each answer that differs from the one before.
func pester(url string, stop chan os.Signal) {
	client := &http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	for last := ""; len(stop) == 0; time.Sleep(time.Millisecond) {
		var body []byte
		response, err := client.Get(url)
		if err == nil {
			body, err = io.ReadAll(response.Body)
			_ = response.Body.Close()
		}
		if err != nil {
			fmt.Println("failed:", err)
		} else if string(body) != last {
			last = string(body)
			fmt.Print(last)
		}
	}
}
