package main

import (
	"fmt"
	"os"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// What careen logs at the same point.
const inSync = "in sync with the cluster"

func configuration() *rest.Config {
	config := must(clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG")))
	config.ContentType, config.QPS, config.Burst = runtime.ContentTypeProtobuf, 1000, 1000
	return config
}

// peer keeps shared informers, with their defaults, for the kinds that careen watches.
func peer() {
	factory := informers.NewSharedInformerFactory(must(kubernetes.NewForConfig(configuration())), 0)
	core, apps, admission := factory.Core().V1(), factory.Apps().V1(), factory.Admissionregistration().V1()
	core.Nodes().Informer()
	core.Pods().Informer()
	core.Services().Informer()
	core.PersistentVolumeClaims().Informer()
	apps.Deployments().Informer()
	apps.ReplicaSets().Informer()
	apps.StatefulSets().Informer()
	factory.Policy().V1().PodDisruptionBudgets().Informer()
	factory.Storage().V1().VolumeAttachments().Informer()
	factory.Networking().V1().NetworkPolicies().Informer()
	admission.ValidatingWebhookConfigurations().Informer()
	admission.MutatingWebhookConfigurations().Informer()
	never := make(chan struct{})
	factory.Start(never)
	factory.WaitForCacheSync(never)
	fmt.Fprintln(os.Stderr, inSync)
	<-never
}
