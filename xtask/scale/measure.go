package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
)

type process struct {
	*exec.Cmd
	started time.Time
	synced  chan time.Time
	evicted chan time.Time
}

func start(kubeconfig string, words ...string) process {
	this := process{exec.Command(words[0], words[1:]...), time.Now(), make(chan time.Time, 1), make(chan time.Time, 1000)}
	this.Env, this.SysProcAttr = []string{"KUBECONFIG=" + kubeconfig}, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	lines := bufio.NewScanner(must(this.StderrPipe()))
	check(this.Start())
	go func() {
		for lines.Scan() {
			if strings.Contains(lines.Text(), inSync) {
				this.synced <- time.Now()
			} else if strings.Contains(lines.Text(), "wrote: POST") && strings.HasSuffix(lines.Text(), "/eviction") {
				this.evicted <- time.Now()
			} else if strings.HasPrefix(lines.Text(), "error:") {
				check(fmt.Errorf("%v: %s", words, lines.Text()))
			}
		}
	}()
	return this
}

func (this process) peakMegabytes() (megabytes float64) {
	_, rest, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprint("/proc/", this.Process.Pid, "/status")))), "VmHWM:")
	must(fmt.Sscan(rest, &megabytes))
	return megabytes * 1024 / 1e6
}

// finish waits for a successful exit, and returns the peak memory in MB.
// A plan that is blocked exits with 3, so it cannot pass for a fast one.
func (this process) finish() (megabytes float64) {
	if err := this.Wait(); err != nil {
		check(fmt.Errorf("%v: %w", this.Args, err))
	}
	return float64(this.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) * 1024 / 1e6
}

func (this process) kill() {
	check(this.Process.Kill())
	_ = this.Wait()
}

// measure prints its figures as JSON.
func measure(store storage, nodes int, careen string) {
	log.SetOutput(io.Discard)
	folder, direct, figures := must(os.MkdirTemp("", "scale")), os.Getenv("KUBECONFIG"), map[string]float64{}
	defer os.RemoveAll(folder)
	client, background := must(kubernetes.NewForConfig(configuration())), context.Background()
	for {
		// The server answers this only once its cache of pods is whole.
		_, err := client.CoreV1().Pods("").List(background, meta.ListOptions{ResourceVersion: "0", FieldSelector: "spec.nodeName=" + nodeName(0)})
		if err == nil {
			break
		}
		time.Sleep(time.Second)
	}
	note := func(name string, value float64) {
		figures[name] = value
		fmt.Fprintf(os.Stderr, "%d nodes: %s %.2f\n", nodes, name, value)
	}

	// A drain of several nodes watches the whole cluster, and makes no forecast.
	wide := []string{careen, "drain", "-v", "1", "--no-surge", "--no-plugins", "--ignore-daemonsets"}
	for index := range 6 {
		wide = append(wide, nodeName(nodes-1-index))
	}
	plan := []string{careen, "plan", "--all", "-v", "1", "--no-plugins"}
	times := map[string][]float64{}
	for range 3 {
		for _, words := range [][]string{{os.Args[0], "peer"}, plan} {
			running := start(direct, words...)
			times[words[1]] = append(times[words[1]], (<-running.synced).Sub(running.started).Seconds())
			running.kill()
		}
	}
	note("peerSync", percentile(times["peer"], 50))
	note("sync", percentile(times["plan"], 50))

	measureAfterSync := func(name string, words ...string) {
		running := start(direct, words...)
		synced := <-running.synced
		megabytes := running.finish()
		note(name, time.Since(synced).Seconds())
		note(name+"Memory", megabytes)
	}
	measurePlan := func(name string, flags ...string) {
		measureAfterSync(name, slices.Concat(plan, flags)...)
	}
	measureAfterSync("check", careen, "check", "-v", "1")
	measurePlan("plan")
	measurePlan("planNoSurge", "--no-surge")

	snapshot := filepath.Join(folder, "snapshot.json")
	start(direct, careen, "snapshot", snapshot).finish()
	note("snapshotMegabytes", float64(must(os.Stat(snapshot)).Size())/1e6)
	note("planFromMemory", start(direct, slices.Concat(plan, []string{"--from", snapshot})...).finish())

	for name, words := range map[string][]string{"peerMemory": {os.Args[0], "peer"}, "memory": wide} {
		relay := startRelay(folder)
		running := start(relay.kubeconfig, words...)
		<-running.synced
		<-relay.podWatches
		note(name+"AtSync", running.peakMegabytes())
		relay.expire()
		<-relay.podWatches
		// client-go works through a list only after its watch has begun.
		time.Sleep(3 * time.Second)
		note(name, running.peakMegabytes())
		running.kill()
	}

	// Nothing evicts meanwhile, so nothing has to reach it at its URL.
	guard := start(direct, careen, "guard", "-v", "1", "--listen", "127.0.0.1:0", "--url", "https://127.0.0.1:1")
	<-guard.synced
	time.Sleep(5 * time.Second)
	note("guardMemory", guard.peakMegabytes())
	check(guard.Process.Signal(syscall.SIGINT))
	guard.finish()

	drain := func(kubeconfig string, node int) process {
		return start(kubeconfig, careen, "drain", "-v", "1", "--no-surge", "--no-plugins", nodeName(node))
	}
	relay := startRelay(folder)
	draining := drain(relay.kubeconfig, nodes/2)
	<-relay.evictions
	note("drainMegabytes", float64(relay.bytes.Load())/1e6)
	draining.kill()

	for _, index := range []int{nodes / 2, nodes - 1, nodes - 2, nodes - 3, nodes - 4, nodes - 5, nodes - 6} {
		must(client.CoreV1().Nodes().Patch(background, nodeName(index), types.MergePatchType, []byte(`{"spec":{"unschedulable":null}}`), meta.PatchOptions{}))
	}
	latencies := budgetLatencies(client, startRelay(folder), careen)
	note("latencySamples", float64(len(latencies)))
	note("latencyMedian", percentile(latencies, 50))
	note("latency", percentile(latencies, 99))

	// With no relay, so that the connections count too. These evictions happen, and so they come late.
	for _, index := range []int{nodes / 3, nodes / 4, nodes / 5} {
		draining := drain(direct, index)
		times["drain"] = append(times["drain"], (<-draining.evicted).Sub(draining.started).Seconds())
		draining.kill()
	}
	note("firstEviction", percentile(times["drain"], 50))

	constrain(client, store, nodes)
	measurePlan("constrainedPlan")
	measurePlan("constrainedPlanNoSurge", "--no-surge")
	check(json.NewEncoder(os.Stdout).Encode(figures))
}

// budgetLatencies makes the PDBs of the nodes that a roll takes first allow no disruption, and then lets each in turn allow one.
func budgetLatencies(client *kubernetes.Clientset, relay *relay, careen string) (milliseconds []float64) {
	const nodesOut = 20
	background := context.Background()
	allow := func(budget types.NamespacedName, disruptions int) error {
		patch := fmt.Appendf(nil, `{"status":{"disruptionsAllowed":%d}}`, disruptions)
		_, err := client.PolicyV1().PodDisruptionBudgets(budget.Namespace).Patch(background, budget.Name, types.MergePatchType, patch, meta.PatchOptions{}, "status")
		return err
	}
	var lock sync.Mutex
	blocking, cordoned := map[types.NamespacedName]bool{}, make(chan struct{}, 1000)
	relay.beforeCordon = func(node string) {
		lock.Lock()
		defer lock.Unlock()
		// From the server's cache: an old etcd would go through every pod, and the cordon would time out.
		onNode := meta.ListOptions{ResourceVersion: "0", FieldSelector: "spec.nodeName=" + node}
		for _, pod := range must(client.CoreV1().Pods("").List(background, onNode)).Items {
			budget := types.NamespacedName{Namespace: pod.Namespace, Name: pod.Labels["app"]}
			if !blocking[budget] && allow(budget, 0) == nil {
				blocking[budget] = true
			}
		}
		cordoned <- struct{}{}
	}
	roll := start(relay.kubeconfig, careen, "roll", "--all", "--yes", "--no-surge", "--no-plugins", "--exec", ":", "--max-unavailable", fmt.Sprint(nodesOut))
	defer roll.kill()
	for range nodesOut {
		<-cordoned
	}
	time.Sleep(time.Second)
	lock.Lock()
	defer lock.Unlock()
	for budget := range blocking {
		allowed := time.Now()
		check(allow(budget, 1))
		for eviction := range relay.evictions {
			if strings.HasPrefix(eviction.pod, budget.Name+"-") && eviction.time.After(allowed) {
				milliseconds = append(milliseconds, float64(eviction.time.UnixNano()-relay.lastBudgetEvent.Load())/1e6)
				break
			}
		}
		check(allow(budget, 0))
		// Events that are still on their way must not be taken for the next one.
		time.Sleep(50 * time.Millisecond)
	}
	return milliseconds
}

func percentile(values []float64, rank int) float64 {
	slices.Sort(values)
	return values[(len(values)*rank+99)/100-1]
}
