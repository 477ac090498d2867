package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	admission "k8s.io/api/admissionregistration/v1"
	core "k8s.io/api/core/v1"
	networking "k8s.io/api/networking/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"
)

const (
	webhookCount     = 10
	webhookNamespace = "webhooks"
)

// spreadKeys spreads a third of the apps over zones, and a ninth over hosts.
func spreadKeys(app int) []string {
	// The apps' sizes repeat every six, and each size is to have its share.
	switch app / 6 % 9 {
	case 0, 3, 6:
		return []string{core.LabelTopologyZone}
	case 1:
		return []string{core.LabelHostname}
	}
	return nil
}

// networkPolicy admits traffic from the app's own pods. One in 25 selects on pod-template-hash, which rules out a surge.
func networkPolicy(namespace, app string, index int) *networking.NetworkPolicy {
	selector := meta.LabelSelector{MatchLabels: map[string]string{"app": app}}
	if index%25 == 0 {
		selector.MatchLabels["pod-template-hash"] = hash
	}
	return &networking.NetworkPolicy{ObjectMeta: metadata(namespace, app, nil), Spec: networking.NetworkPolicySpec{
		PodSelector: selector, PolicyTypes: []networking.PolicyType{networking.PolicyTypeIngress},
		Ingress: []networking.NetworkPolicyIngressRule{{From: []networking.NetworkPolicyPeer{{PodSelector: &selector}}}},
	}}
}

func webhookName(index int) string {
	return fmt.Sprint("webhook-", index)
}

// webhooks puts admission webhooks with two backends each. Their rules name a resource that does not exist, so they are never called.
func webhooks(put sink, nodes int) {
	put("namespaces", &core.Namespace{ObjectMeta: metadata("", webhookNamespace, nil), Status: core.NamespaceStatus{Phase: "Active"}})
	rules := []admission.RuleWithOperations{{
		Operations: []admission.OperationType{admission.Create},
		Rule:       admission.Rule{APIGroups: []string{"scale.example"}, APIVersions: []string{"v1"}, Resources: []string{"widgets"}},
	}}
	for index := range webhookCount {
		name := webhookName(index)
		backend := admission.WebhookClientConfig{Service: &admission.ServiceReference{Namespace: webhookNamespace, Name: name}}
		sideEffects, versions := ptr.To(admission.SideEffectClassNone), []string{"v1"}
		if index%2 == 0 {
			put("validatingwebhookconfigurations", &admission.ValidatingWebhookConfiguration{ObjectMeta: metadata("", name, nil), Webhooks: []admission.ValidatingWebhook{{
				Name: name + ".scale.example", ClientConfig: backend, Rules: rules, SideEffects: sideEffects, AdmissionReviewVersions: versions,
			}}})
		} else {
			put("mutatingwebhookconfigurations", &admission.MutatingWebhookConfiguration{ObjectMeta: metadata("", name, nil), Webhooks: []admission.MutatingWebhook{{
				Name: name + ".scale.example", ClientConfig: backend, Rules: rules, SideEffects: sideEffects, AdmissionReviewVersions: versions,
			}}})
		}
		app(put, webhookNamespace, name, 2, index*nodes/webhookCount, nodes, nil)
	}
}

// constrain turns the running cluster into the constrained one, and undoes what the drains and the roll have done to it.
// Most pods are the same in both, so this is much faster than loading a second cluster.
// It goes through etcd, because the API server allows no change to a pod's spread constraints.
func constrain(client *kubernetes.Clientset, store storage, nodes int) {
	background := context.Background()
	for _, lease := range must(client.CoordinationV1().Leases("").List(background, meta.ListOptions{})).Items {
		if strings.HasPrefix(lease.Name, "careen") {
			check(client.CoordinationV1().Leases(lease.Namespace).Delete(background, lease.Name, meta.DeleteOptions{}))
		}
	}
	cordoned := map[string]bool{}
	for _, node := range must(client.CoreV1().Nodes().List(background, meta.ListOptions{FieldSelector: "spec.unschedulable=true"})).Items {
		cordoned[node.Name] = true
	}

	var lastPod *core.Pod
	store.load(func(put sink) {
		cluster(func(folder string, object object) {
			if pod, isPod := object.(*core.Pod); isPod {
				differs := len(pod.Spec.TopologySpreadConstraints) > 0 || pod.Namespace == webhookNamespace || cordoned[pod.Spec.NodeName]
				if !differs {
					return
				}
				lastPod = pod
			}
			put(folder, object)
		}, nodes, true)
	})

	// careen lists a large cluster's pods and workloads from the API server's cache, which must first catch up with etcd.
	cached, lastApp := meta.GetOptions{ResourceVersion: "0"}, webhookName(webhookCount-1)
	for deadline := time.Now().Add(10 * time.Minute); ; time.Sleep(time.Second) {
		_, podErr := client.CoreV1().Pods(webhookNamespace).Get(background, lastPod.Name, cached)
		_, deploymentErr := client.AppsV1().Deployments(webhookNamespace).Get(background, lastApp, cached)
		_, replicaSetErr := client.AppsV1().ReplicaSets(webhookNamespace).Get(background, lastApp+"-"+hash, cached)
		err := errors.Join(podErr, deploymentErr, replicaSetErr)
		if err == nil {
			return
		} else if time.Now().After(deadline) {
			check(err)
		}
	}
}
