//! An admission webhook on loopback that denies a pool's evictions with code 500, as Strimzi's does.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Pool, eventually};

pub(crate) struct Webhook(Arc<AtomicBool>);

impl Webhook {
    pub(crate) const MESSAGE: &str = "the operator will move this pod";

    /// It is in force once it denies the eviction of `pod`.
    pub(crate) async fn install(pool: &Pool, pod: &str) -> Self {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = rustls::pki_types::PrivateKeyDer::try_from(identity.signing_key.serialize_der()).unwrap();
        #[allow(deprecated, reason = "the pool's client has installed the provider")]
        let config = rustls::ServerConfig::builder().with_no_client_auth();
        let config = Arc::new(config.with_single_cert(vec![identity.cert.der().clone()], key).unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let allows = Arc::new(AtomicBool::new(false));
        let verdict = Arc::clone(&allows);
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let stream =
                    rustls::StreamOwned::new(rustls::ServerConnection::new(Arc::clone(&config)).unwrap(), socket);
                let _ = answer(BufReader::new(stream), verdict.load(Ordering::SeqCst));
            }
        });

        pool.apply([Self::configuration(
            pool,
            json!({ "url": url, "caBundle": BASE64_STANDARD.encode(identity.cert.pem()) }),
            "pods/eviction",
        )])
        .await;
        let pod = &careen_kube::PodId { namespace: pool.name.clone(), name: pod.to_owned(), uid: "nobody's".into() };
        let ask = async || pool.client.evict_pod(pod, careen_kube::EvictionVersion::V1, &Default::default()).await;
        eventually("the webhook is in force", async || {
            ask().await.is_err_and(|e| e.to_string().contains(Self::MESSAGE))
        })
        .await;
        Self(allows)
    }

    /// For the creation of `resource` in the pool's namespace only.
    pub(crate) fn configuration(pool: &Pool, client: Value, resource: &str) -> Value {
        json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": { "name": pool.name },
            "webhooks": [{
                "name": "guard.sandbox.careen.dev",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "clientConfig": client,
                "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": pool.name } },
                "rules": [{ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [resource] }],
            }],
        })
    }

    pub(crate) fn allow(&self) {
        self.0.store(true, Ordering::SeqCst);
    }
}

fn answer(mut stream: BufReader<impl Read + Write>, allowed: bool) -> std::io::Result<()> {
    while !matches!(stream.by_ref().lines().next().transpose()?.as_deref(), None | Some("")) {}
    let review: Value = serde::Deserialize::deserialize(&mut serde_json::Deserializer::from_reader(&mut stream))?;
    let status = json!({ "code": 500, "message": Webhook::MESSAGE });
    let response = json!({ "uid": review["request"]["uid"], "allowed": allowed, "status": status });
    let body =
        json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response }).to_string();
    let head = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close";
    write!(stream.get_mut(), "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len())?;
    stream.get_mut().flush()
}
