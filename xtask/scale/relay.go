package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
)

// relay stands between a client and the API server, to time it and to make it list again.
type relay struct {
	kubeconfig string
	bytes      atomic.Int64
	// When the last event of a budget went out, in nanoseconds.
	lastBudgetEvent atomic.Int64
	// Evictions are reported here, and refused, so that the cluster stays as it is.
	evictions chan eviction
	// A watch of all pods has begun, so their list is in.
	podWatches   chan struct{}
	beforeCordon func(node string)

	lock sync.Mutex
	// By path: how to end the watch that is open, and whether the next one is to expire.
	watches map[string]context.CancelFunc
	expired map[string]bool
}

type eviction struct {
	pod  string
	time time.Time
}

type countingWriter struct {
	http.ResponseWriter
	note func(bytes int)
}

func (writer countingWriter) Write(bytes []byte) (int, error) {
	writer.note(len(bytes))
	return writer.ResponseWriter.Write(bytes)
}

func (writer countingWriter) Unwrap() http.ResponseWriter { return writer.ResponseWriter }

func startRelay(folder string) *relay {
	this := &relay{
		evictions: make(chan eviction, 100_000), podWatches: make(chan struct{}, 1000), beforeCordon: func(string) {},
		watches: map[string]context.CancelFunc{}, expired: map[string]bool{},
	}
	upstream := httputil.NewSingleHostReverseProxy(must(url.Parse(configuration().Host)))
	upstream.Transport, upstream.ErrorHandler = must(rest.TransportFor(configuration())), func(http.ResponseWriter, *http.Request, error) {}
	server := httptest.NewServer(http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) { this.serve(upstream, writer, request) }))
	file := must(os.CreateTemp(folder, "kubeconfig"))
	must(fmt.Fprintf(file, `{"current-context":"a","contexts":[{"name":"a","context":{"cluster":"a"}}],"clusters":[{"name":"a","cluster":{"server":%q}}]}`, server.URL))
	check(file.Close())
	this.kubeconfig = file.Name()
	return this
}

func (this *relay) serve(upstream http.Handler, writer http.ResponseWriter, request *http.Request) {
	path, isWatch := request.URL.Path, request.URL.Query().Get("watch") == "true"
	refuse := func(code int, reason string) {
		writer.Header().Set("Content-Type", "application/json")
		writer.WriteHeader(code)
		fmt.Fprintf(writer, `{"apiVersion":"v1","kind":"Status","status":"Failure","code":%d,"reason":%q,"message":"by the relay"}`, code, reason)
	}
	if pod, isEviction := strings.CutSuffix(path, "/eviction"); isEviction {
		this.evictions <- eviction{pod[strings.LastIndex(pod, "/")+1:], time.Now()}
		refuse(http.StatusForbidden, "Forbidden")
		return
	}
	if node, isNode := strings.CutPrefix(path, "/api/v1/nodes/"); isNode && request.Method == http.MethodPatch {
		this.beforeCordon(node)
	}
	if isWatch {
		watch, end := context.WithCancel(request.Context())
		defer end()
		this.lock.Lock()
		hasExpired := this.expired[path]
		this.watches[path], this.expired[path], request = end, false, request.WithContext(watch)
		this.lock.Unlock()
		if hasExpired {
			refuse(http.StatusGone, "Expired")
			return
		} else if path == "/api/v1/pods" {
			this.podWatches <- struct{}{}
		}
	}
	upstream.ServeHTTP(countingWriter{writer, func(bytes int) {
		this.bytes.Add(int64(bytes))
		if isWatch && strings.HasSuffix(path, "/poddisruptionbudgets") {
			this.lastBudgetEvent.Store(time.Now().UnixNano())
		}
	}}, request)
}

// expire ends every watch, and has its successor fail as one does that has fallen too far behind.
func (this *relay) expire() {
	this.lock.Lock()
	defer this.lock.Unlock()
	for path, end := range this.watches {
		this.expired[path] = true
		end()
	}
}
