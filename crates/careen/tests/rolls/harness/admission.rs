//! The server of an admission webhook, on loopback.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::Arc,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

/// Returns its `clientConfig`. It denies with code 500 and `message`.
pub(crate) fn serve(
    message: &'static str,
    mut allows: impl FnMut(&Value) -> bool + Send + 'static,
) -> Value {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key =
        rustls::pki_types::PrivateKeyDer::try_from(identity.signing_key.serialize_der()).unwrap();
    #[allow(deprecated, reason = "the test's client has installed the provider")]
    let config = rustls::ServerConfig::builder().with_no_client_auth();
    let config = Arc::new(
        config
            .with_single_cert(vec![identity.cert.der().clone()], key)
            .unwrap(),
    );
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let stream = rustls::StreamOwned::new(
                rustls::ServerConnection::new(Arc::clone(&config)).unwrap(),
                socket,
            );
            let _ = answer(BufReader::new(stream), message, &mut allows);
        }
    });
    json!({ "url": url, "caBundle": BASE64_STANDARD.encode(identity.cert.pem()) })
}

fn answer(
    mut stream: BufReader<impl Read + Write>,
    message: &str,
    allows: impl FnOnce(&Value) -> bool,
) -> std::io::Result<()> {
    while !matches!(
        stream.by_ref().lines().next().transpose()?.as_deref(),
        None | Some("")
    ) {}
    let review: Value =
        serde::Deserialize::deserialize(&mut serde_json::Deserializer::from_reader(&mut stream))?;
    let request = &review["request"];
    let status = json!({ "code": 500, "message": message });
    let response = json!({ "uid": request["uid"], "allowed": allows(request), "status": status });
    let body =
        json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response }).to_string();
    let head = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close";
    write!(
        stream.get_mut(),
        "{head}\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )?;
    stream.get_mut().flush()
}
