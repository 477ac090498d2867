package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
)

type object interface {
	runtime.Object
	meta.Object
}

// sink takes an object, and its kind's folder in etcd.
type sink func(folder string, object object)

// storage is the cluster's etcd: its URL, and the folder with its certificates.
type storage struct{ etcd, keys string }

// load writes straight into etcd, as the API server would have, because a request for each object would take an hour.
func (this storage) load(objects func(put sink)) {
	etcd, keys := this.etcd, this.keys
	tls := rest.TLSClientConfig{CAFile: keys + "/ca.crt", CertFile: keys + "/server.crt", KeyFile: keys + "/server.key"}
	client, encoder := must(rest.HTTPClientFor(&rest.Config{TLSClientConfig: tls})), protobuf.NewSerializer(scheme.Scheme, scheme.Scheme)
	var batch []any
	flush := func() {
		reply := must(client.Post(etcd+"/v3/kv/txn", "application/json", bytes.NewReader(must(json.Marshal(map[string]any{"success": batch})))))
		defer reply.Body.Close()
		if body := must(io.ReadAll(reply.Body)); reply.StatusCode != http.StatusOK {
			check(fmt.Errorf("etcd answers %s", body))
		}
		batch = nil
	}
	objects(func(folder string, object object) {
		kinds, _, err := scheme.Scheme.ObjectKinds(object)
		check(err)
		object.GetObjectKind().SetGroupVersionKind(kinds[0])
		key := path.Join("/registry", folder, object.GetNamespace(), object.GetName())
		put := map[string][]byte{"key": []byte(key), "value": must(runtime.Encode(encoder, object))}
		if batch = append(batch, map[string]any{"requestPut": put}); len(batch) == 100 {
			flush()
		}
	})
	flush()
}
