// A drain plugin whose id is its file's name. Files in its working folder steer it:
//
//	on-METHOD      a line for each of the next calls: yes, no, error, hang or crash
//	always-METHOD  the same, for every call
//	one-at-a-time  it lets no node go while another is between its hooks
//	flood          each call prints 2 MiB on each of three streams
//
// It notes each call in the file calls, its config in config, and its process ID in pids.
// With arguments (an address file, a certificate, its key and the clients' CA) it is a TLS service instead.
package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"careen.test/peers/drain"
	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

var (
	id          = filepath.Base(os.Args[0])
	realStderr  = os.Stderr
	logger      = hclog.New(&hclog.LoggerOptions{JSONFormat: true, Level: hclog.Debug})
	initialised bool
)

func main() {
	note("pids", fmt.Sprint(os.Getpid()))
	service := &drain.Plugin{Handler: handle}
	if len(os.Args) > 1 {
		listen(service, os.Args[1], os.Args[2], os.Args[3], os.Args[4])
	}
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: drain.Handshake,
		Plugins:         plugin.PluginSet{"drain": service},
		GRPCServer:      plugin.DefaultGRPCServer,
	})
}

func listen(service *drain.Plugin, addressFile, certificate, key, clientCA string) {
	clients := x509.NewCertPool()
	clients.AppendCertsFromPEM(must(os.ReadFile(clientCA)))
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(&tls.Config{
		Certificates: []tls.Certificate{must(tls.LoadX509KeyPair(certificate, key))},
		ClientAuth:   tls.RequireAndVerifyClientCert,
		ClientCAs:    clients,
	})))
	check(service.GRPCServer(nil, server))
	// A second start takes the first one's address.
	address := "127.0.0.1:0"
	if known, err := os.ReadFile(addressFile); err == nil {
		address, _, _ = strings.Cut(string(known), "\n")
	}
	listener := must(net.Listen("tcp", address))
	note(addressFile, listener.Addr().String())
	check(server.Serve(listener))
}

func handle(_ context.Context, method string, argument []byte) (proto.Message, error) {
	node := string(argument)
	if method == "Init" {
		check(os.WriteFile("config", argument, 0o600))
		node, initialised = "", true
		logger.Info("ready", "kubeconfig", os.Getenv("KUBECONFIG"))
		logger.Debug("a detail")
	}
	order := orderFor(method)
	if method == "IsDrainOk" && exists("one-at-a-time") && len(must(filepath.Glob("out-*"))) > 0 {
		order = "no"
	}
	if method == "PreDrain" {
		note("out-"+node, "")
	} else if method == "PostDrain" && order == "" {
		_ = os.Remove("out-" + node)
	}
	note("calls", strings.Join(strings.Fields(method+" "+node+" "+order), " "))
	if exists("flood") {
		for _, stream := range []*os.File{os.Stdout, os.Stderr, realStderr} {
			must(stream.Write(bytes.Repeat([]byte("a line of output\n"), 1<<16)))
			must(stream.Write(append(bytes.Repeat([]byte("x"), 1<<20), '\n')))
		}
	}
	switch {
	case order == "error":
		return nil, errors.New("the array is rebuilding")
	case order == "crash":
		panic("as ordered")
	case order == "hang":
		time.Sleep(time.Hour)
	case method == "PluginInfo":
		return &drain.Info{Name: id, Number: drain.YAML}, nil
	case !initialised:
		return nil, errors.New("Init was not called")
	case strings.HasPrefix(method, "Is"):
		return wrapperspb.Bool(order != "no"), nil
	}
	return &emptypb.Empty{}, nil
}

func orderFor(method string) string {
	if text, _ := os.ReadFile("on-" + method); len(text) > 0 {
		order, rest, _ := strings.Cut(string(text), "\n")
		check(os.WriteFile("on-"+method, []byte(rest), 0o600))
		return strings.TrimPrefix(order, "yes")
	}
	text, _ := os.ReadFile("always-" + method)
	return string(text)
}

func exists(name string) bool {
	_, err := os.Stat(name)
	return err == nil
}

func note(name, line string) {
	file := must(os.OpenFile(name, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600))
	must(file.WriteString(line + "\n"))
	check(file.Close())
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
