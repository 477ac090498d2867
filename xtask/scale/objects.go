package main

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"
	policy "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/utils/ptr"
)

const hash = "7d9f8c6b54"

var born = meta.NewTime(time.Now().Add(-24 * time.Hour))

func nodeName(index int) string {
	return fmt.Sprintf("node-%04d.eu-west-1.compute.example", index)
}

// managed is of about the size that a real manager's entry has for so many fields.
func managed(manager string, fields int) meta.ManagedFieldsEntry {
	names := make([]string, fields)
	for index := range names {
		names[index] = fmt.Sprintf(`"f:someField%02d":{}`, index)
	}
	set := &meta.FieldsV1{Raw: []byte(`{"f:spec":{` + strings.Join(names, ",") + `}}`)}
	return meta.ManagedFieldsEntry{Manager: manager, Operation: "Update", APIVersion: "v1", Time: &born, FieldsType: "FieldsV1", FieldsV1: set}
}

// uid is the same in every run, so that an object that is written again still owns its pods.
// It leaves out the kind, because nothing here compares the UIDs of different kinds.
func uid(namespace, name string) types.UID {
	sum := sha256.Sum256([]byte(namespace + "/" + name))
	return types.UID(fmt.Sprintf("%x-%x-%x-%x-%x", sum[:4], sum[4:6], sum[6:8], sum[8:10], sum[10:16]))
}

func metadata(namespace, name string, labels map[string]string, owner ...meta.OwnerReference) meta.ObjectMeta {
	return meta.ObjectMeta{
		Namespace: namespace, Name: name, UID: uid(namespace, name), CreationTimestamp: born, Generation: 1, Labels: labels, OwnerReferences: owner,
		ManagedFields: []meta.ManagedFieldsEntry{managed("kube-controller-manager", 55), managed("kubelet", 35)},
	}
}

func controller(kind string, owner *meta.ObjectMeta) meta.OwnerReference {
	return *meta.NewControllerRef(owner, apps.SchemeGroupVersion.WithKind(kind))
}

func quantities(cpu, memory string) core.ResourceList {
	return core.ResourceList{"cpu": resource.MustParse(cpu), "memory": resource.MustParse(memory)}
}

func node(index int) *core.Node {
	room := quantities("16", "64Gi")
	room["pods"] = resource.MustParse("110")
	labels := map[string]string{
		"kubernetes.io/hostname": nodeName(index), "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64",
		"node.kubernetes.io/instance-type": "large", "topology.kubernetes.io/zone": string(rune('a' + index%3)),
	}
	return &core.Node{ObjectMeta: metadata("", nodeName(index), labels), Status: core.NodeStatus{
		Capacity: room, Allocatable: room, NodeInfo: core.NodeSystemInfo{BootID: string(uuid.NewUUID())},
		Conditions: []core.NodeCondition{{Type: "Ready", Status: "True", LastTransitionTime: born}},
	}}
}

func template(app string) core.PodTemplateSpec {
	container := core.Container{
		Name: app, Image: "registry.example/shop/" + app + ":1.42.0", Ports: []core.ContainerPort{{Name: "http", ContainerPort: 8080}},
		Resources:      core.ResourceRequirements{Requests: quantities("250m", "256Mi"), Limits: quantities("1", "1Gi")},
		VolumeMounts:   []core.VolumeMount{{Name: "config", MountPath: "/etc/app"}},
		ReadinessProbe: &core.Probe{ProbeHandler: core.ProbeHandler{HTTPGet: &core.HTTPGetAction{Path: "/ready", Port: intstr.FromString("http")}}},
	}
	for index := range 5 {
		container.Env = append(container.Env, core.EnvVar{Name: fmt.Sprint("SETTING_", index), Value: "a value of the usual length"})
	}
	config := core.VolumeSource{ConfigMap: &core.ConfigMapVolumeSource{LocalObjectReference: core.LocalObjectReference{Name: app}}}
	tolerate := func(key string) core.Toleration {
		return core.Toleration{Key: "node.kubernetes.io/" + key, Operator: "Exists", Effect: "NoExecute", TolerationSeconds: ptr.To[int64](300)}
	}
	return core.PodTemplateSpec{
		ObjectMeta: meta.ObjectMeta{Labels: map[string]string{"app": app, "app.kubernetes.io/part-of": "shop", "app.kubernetes.io/version": "1.42.0", "pod-template-hash": hash}},
		Spec: core.PodSpec{
			Containers: []core.Container{container}, Volumes: []core.Volume{{Name: "config", VolumeSource: config}},
			Tolerations: []core.Toleration{tolerate("not-ready"), tolerate("unreachable")},
		},
	}
}

func pod(kind string, owner *meta.ObjectMeta, from core.PodTemplateSpec, ordinal, node int) *core.Pod {
	pod := &core.Pod{ObjectMeta: metadata(owner.Namespace, fmt.Sprintf("%s-%05d", owner.Name, ordinal), from.Labels, controller(kind, owner)), Spec: from.Spec}
	pod.Spec.NodeName = nodeName(node)
	ready, id := meta.NewTime(born.Add(5*time.Second)), strings.Repeat(strings.ReplaceAll(string(pod.UID), "-", ""), 2)
	pod.Status = core.PodStatus{Phase: "Running", StartTime: &born, HostIP: "10.0.0.1", PodIP: "10.1.0.1", QOSClass: "Burstable", ContainerStatuses: []core.ContainerStatus{{
		Name: from.Spec.Containers[0].Name, Image: from.Spec.Containers[0].Image, ImageID: "sha256:" + id, ContainerID: "containerd://" + id,
		Ready: true, State: core.ContainerState{Running: &core.ContainerStateRunning{StartedAt: born}},
	}}}
	for _, kind := range []core.PodConditionType{"PodScheduled", "PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready"} {
		since := map[bool]meta.Time{true: born, false: ready}[kind == "PodScheduled"]
		pod.Status.Conditions = append(pod.Status.Conditions, core.PodCondition{Type: kind, Status: "True", LastTransitionTime: since})
	}
	return pod
}

// app puts a Deployment with all that belongs to it, and its pods on the nodes from `first` on.
func app(put sink, namespace, name string, replicas int32, first, nodes int, spreadKeys []string) {
	from, selector := template(name), &meta.LabelSelector{MatchLabels: map[string]string{"app": name}}
	for _, key := range spreadKeys {
		spread := core.TopologySpreadConstraint{MaxSkew: 1, TopologyKey: key, WhenUnsatisfiable: core.DoNotSchedule, LabelSelector: selector}
		from.Spec.TopologySpreadConstraints = append(from.Spec.TopologySpreadConstraints, spread)
	}
	deployment := &apps.Deployment{ObjectMeta: metadata(namespace, name, nil), Spec: apps.DeploymentSpec{Replicas: &replicas, Selector: selector, Template: from}}
	set := &apps.ReplicaSet{
		ObjectMeta: metadata(namespace, name+"-"+hash, from.Labels, controller("Deployment", &deployment.ObjectMeta)),
		Spec:       apps.ReplicaSetSpec{Replicas: &replicas, Selector: selector, Template: from},
	}
	put("deployments", deployment)
	put("replicasets", set)
	put("services/specs", &core.Service{ObjectMeta: metadata(namespace, name, nil), Spec: core.ServiceSpec{Selector: selector.MatchLabels, ClusterIP: "None"}})
	if replicas > 1 {
		put("poddisruptionbudgets", &policy.PodDisruptionBudget{
			ObjectMeta: metadata(namespace, name, nil),
			Spec:       policy.PodDisruptionBudgetSpec{Selector: selector, MaxUnavailable: ptr.To(intstr.FromInt32(1))},
			Status:     policy.PodDisruptionBudgetStatus{ObservedGeneration: 1, DisruptionsAllowed: 1, CurrentHealthy: replicas, DesiredHealthy: replicas - 1, ExpectedPods: replicas},
		})
	}
	for ordinal := range int(replicas) {
		put("pods", pod("ReplicaSet", &set.ObjectMeta, from, ordinal, (first+ordinal)%nodes))
	}
}

// cluster has 30 pods on each node: one of a DaemonSet, and the others of as many apps. Ten apps share a namespace.
// A constrained cluster also has topology spread constraints, NetworkPolicies and admission webhooks.
func cluster(put sink, nodes int, constrained bool) {
	agent := template("agent")
	daemons := &apps.DaemonSet{ObjectMeta: metadata("kube-system", "agent", nil), Spec: apps.DaemonSetSpec{Template: agent}}
	put("daemonsets", daemons)
	for index := range nodes {
		put("minions", node(index))
		put("pods", pod("DaemonSet", &daemons.ObjectMeta, agent, index, index))
	}
	for index, placed := 0, 0; placed < 29*nodes; index++ {
		namespace, replicas := fmt.Sprint("team-", index/10), min([]int{1, 3, 6, 20, 40, 104}[index%6], 29*nodes-placed)
		if index%10 == 0 {
			put("namespaces", &core.Namespace{ObjectMeta: metadata("", namespace, nil), Status: core.NamespaceStatus{Phase: "Active"}})
		}
		name := fmt.Sprint("app-", index)
		var spread []string
		if constrained {
			spread = spreadKeys(index)
			put("networkpolicies", networkPolicy(namespace, name, index))
		}
		app(put, namespace, name, int32(replicas), placed, nodes, spread)
		placed += replicas
	}
	if constrained {
		webhooks(put, nodes)
	}
}
