package sandbox

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
)

// firstPublished is the descriptor at which node 1 finds the caller's listeners.
const firstPublished = 4

// listenOutside opens the published ports on the caller's loopback. A socket stays in the network
// that it was made in, so node 1 can accept on these and dial in its own. A port of 0 is given its number.
func listenOutside(ports []Port) (files []*os.File, err error) {
	for i, port := range ports {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(port.Outside)})
		if err != nil {
			return files, fmt.Errorf("--publish: %w; choose another port, as in --publish 8080:%d", err, port.Inside)
		}
		ports[i].Outside = listener.Addr().(*net.TCPAddr).AddrPort().Port()
		file, err := listener.File()
		if err := errors.Join(err, listener.Close()); err != nil {
			return files, err
		}
		files = append(files, file)
	}
	return files, nil
}

// publish relays connections from the caller's listeners to node 1, for as long as the process lives.
func publish(ports []Port) error {
	for i, port := range ports {
		file := os.NewFile(uintptr(firstPublished+i), "published")
		listener, err := net.FileListener(file)
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				go relay(conn.(*net.TCPConn), &net.TCPAddr{IP: address(1), Port: int(port.Inside)})
			}
		}()
	}
	return nil
}

func relay(outside *net.TCPConn, to *net.TCPAddr) {
	defer func() { _ = outside.Close() }()
	inside, err := net.DialTCP("tcp", nil, to)
	if err != nil {
		return
	}
	defer func() { _ = inside.Close() }()
	pass := func(to, from *net.TCPConn) {
		_, _ = io.Copy(to, from)
		_ = to.CloseWrite()
	}
	var sending sync.WaitGroup
	sending.Go(func() { pass(inside, outside) })
	pass(outside, inside)
	sending.Wait()
}
