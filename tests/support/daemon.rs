//! A daemon in a test's project, and plain clients for it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::{Value, json};
use tungstenite::client::IntoClientRequest;

use super::{BINARY, PATIENCE, Project, Running, wait_until};

pub struct Daemon {
    pub process: Running,
    pub client: Client,
}

#[derive(Clone)]
pub struct Client {
    pub address: String,
    pub token: String,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub head: String,
    /// `Null` unless it is JSON.
    pub json: Value,
}

pub struct Socket(pub tungstenite::WebSocket<TcpStream>);

impl Project {
    /// Serves with the agents file beside the repository.
    pub fn serve(&self, flags: &[&str]) -> Daemon {
        self.serve_with(
            self.command(BINARY)
                .args(["serve", "--json", "--agents", "../agents.toml"])
                .args(flags),
        )
    }

    pub fn serve_with(&self, command: &mut std::process::Command) -> Daemon {
        let mut process = self.spawn(command);
        process.await_text("\"}\n");
        Daemon { client: Client::of(&process.stdout()), process }
    }
}

impl std::ops::Deref for Daemon {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Client {
    /// From the JSON that `serve` or `daemon start` printed.
    pub fn of(printed: &str) -> Self {
        let first: Value = serde_json::from_str(printed.lines().next().unwrap()).unwrap();
        let address = first["url"].as_str().unwrap().strip_prefix("http://").unwrap().into();
        Self { address, token: first["token"].as_str().unwrap().into() }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.trim().into(), ..self.clone() }
    }

    pub fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    /// `headers` replace the usual ones of the same name. An empty token is not sent.
    pub fn request(&self, line: &str, headers: &[(&str, &str)], body: &str) -> Reply {
        let bearer = format!("Bearer {}", self.token);
        let length = body.len().to_string();
        let mut usual =
            vec![("Host", &*self.address), ("Connection", "close"), ("Content-Length", &length)];
        usual.extend((!self.token.is_empty()).then_some(("Authorization", &*bearer)));
        usual.retain(|(name, _)| !headers.iter().any(|(given, _)| given == name));
        let head: Vec<_> = usual
            .iter()
            .chain(headers)
            .map(|(name, value)| format!("{name}: {value}\r\n"))
            .collect();
        let (mut stream, mut response) = (self.connect(), Vec::new());
        // A refusal may come before the body has been taken.
        let _ =
            stream.write_all(format!("{line} HTTP/1.1\r\n{}\r\n{body}", head.concat()).as_bytes());
        let _ = stream.read_to_end(&mut response);
        let response = String::from_utf8_lossy(&response);
        let (head, body) =
            response.split_once("\r\n\r\n").unwrap_or_else(|| panic!("no response to {line}"));
        Reply {
            status: head[9..12].parse().unwrap(),
            head: head.into(),
            json: serde_json::from_str(body).unwrap_or_default(),
        }
    }

    pub fn get(&self, route: &str) -> Reply {
        self.request(&format!("GET /api/v1/{route}"), &[], "")
    }

    pub fn post(&self, route: &str, body: &Value) -> Reply {
        self.request(
            &format!("POST /api/v1/{route}"),
            &[("Content-Type", "application/json")],
            &body.to_string(),
        )
    }

    pub fn rpc(&self, method: &str, params: Value) -> Reply {
        self.request("POST /rpc", &[], &call(method, params).to_string())
    }

    #[track_caller]
    pub fn call(&self, method: &str, params: Value) -> Value {
        let mut reply = self.rpc(method, params);
        assert!(reply.json.get("result").is_some(), "{method}: {}", reply.json);
        reply.json["result"].take()
    }

    #[track_caller]
    pub fn start(&self, id: &str, plan: &str) {
        let reply = self.post("runs", &json!({"id": id, "plan": plan}));
        assert_eq!((reply.status, &reply.json), (202, &json!({"id": id, "status": "accepted"})));
    }

    /// Asks until the result of a call satisfies `condition`, and gives that result.
    #[track_caller]
    pub fn await_result(
        &self,
        method: &str,
        params: Value,
        condition: impl Fn(&Value) -> bool,
    ) -> Value {
        let mut result = Value::Null;
        wait_until(&format!("{method} of {params}"), || {
            std::thread::sleep(Duration::from_millis(20));
            result = self.call(method, params.clone());
            condition(&result)
        });
        result
    }

    #[track_caller]
    pub fn await_end(&self, run: &str, expected: &str) -> Value {
        let status =
            self.await_result("status", json!({"run": run}), |it| it["status"] != "running");
        assert_eq!(status["status"], expected, "{status}");
        status
    }

    /// Or the status that it was refused with.
    pub fn websocket(&self, headers: &[(&'static str, &str)]) -> Result<Socket, u16> {
        let mut request = format!("ws://{}/rpc", self.address).into_client_request().unwrap();
        let bearer = format!("Bearer {}", self.token);
        for (name, value) in
            (!self.token.is_empty()).then_some(("Authorization", &*bearer)).iter().chain(headers)
        {
            request.headers_mut().insert(*name, value.parse().unwrap());
        }
        match tungstenite::client(request, self.connect()) {
            Ok((socket, _)) => Ok(Socket(socket)),
            Err(tungstenite::HandshakeError::Failure(tungstenite::Error::Http(response))) => {
                Err(response.status().as_u16())
            }
            Err(other) => panic!("{other}"),
        }
    }

    #[track_caller]
    pub fn subscribe(&self, topic: &str, params: Value) -> Socket {
        let mut socket = self.websocket(&[]).unwrap();
        let response = socket.ask(&format!("{topic}_subscribe"), params);
        assert!(response.get("result").is_some(), "{response}");
        socket
    }
}

impl Socket {
    pub fn send(&mut self, method: &str, params: Value) {
        self.0.send(call(method, params).to_string().into()).unwrap();
    }

    /// Sends a call, and gives whatever comes next.
    pub fn ask(&mut self, method: &str, params: Value) -> Value {
        self.send(method, params);
        self.receive().unwrap()
    }

    /// `None` once it is closed.
    pub fn receive(&mut self) -> Option<Value> {
        match self.0.read() {
            Ok(tungstenite::Message::Text(text)) => Some(serde_json::from_str(&text).unwrap()),
            Err(tungstenite::Error::Io(error))
                if error.kind() == std::io::ErrorKind::WouldBlock =>
            {
                panic!("nothing came")
            }
            _ => None,
        }
    }

    /// The notifications, up to and with the first that satisfies `is_last`, or until it is closed.
    pub fn until(&mut self, is_last: impl Fn(&Value) -> bool) -> Vec<Value> {
        let mut results = Vec::new();
        while let Some(mut notification) =
            results.last().is_none_or(|last| !is_last(last)).then(|| self.receive()).flatten()
        {
            results.push(notification["params"]["result"].take());
        }
        results
    }
}

fn call(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
}
