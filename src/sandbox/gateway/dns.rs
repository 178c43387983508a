//! Answers a sandbox's DNS queries for the addresses of open hosts. No other name leaves the machine.
//! The supervisor redirects every query of a confined program here.

use std::net::IpAddr;
use std::sync::Arc;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use tokio::net::UdpSocket;
use tokio::task::JoinSet;

use super::host_filter::{HostFilter, normalize_host};

/// Further queries are dropped, and their senders ask again.
const MAX_OPEN_QUERIES: usize = 64;
/// This many addresses fit in the 512 bytes that every client accepts.
const MAX_ADDRESSES: usize = 8;
const TTL_SECONDS: u32 = 30;

pub(super) async fn serve(socket: UdpSocket, filter: Arc<HostFilter>) {
    let socket = Arc::new(socket);
    let mut queries = JoinSet::new();
    let mut buffer = [0; 512];
    while let Ok((length, client)) = socket.recv_from(&mut buffer).await {
        while queries.try_join_next().is_some() {}
        if queries.len() < MAX_OPEN_QUERIES {
            let (query, socket, filter) =
                (buffer[..length].to_vec(), socket.clone(), filter.clone());
            queries.spawn(async move {
                socket.send_to(&answer(&query, &filter).await?, client).await.ok()
            });
        }
    }
}

async fn answer(query: &[u8], filter: &HostFilter) -> Option<Vec<u8>> {
    let query = Packet::parse(query).ok()?;
    let question = query.questions.first()?;
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    reply.questions.push(question.clone());
    let record = |address: IpAddr| match (address, question.qtype) {
        (IpAddr::V4(address), QTYPE::TYPE(TYPE::A)) => Some(RData::A(address.into())),
        (IpAddr::V6(address), QTYPE::TYPE(TYPE::AAAA)) => Some(RData::AAAA(address.into())),
        _ => None,
    };
    let wants_address = matches!(question.qtype, QTYPE::TYPE(TYPE::A | TYPE::AAAA));
    let outcome = match normalize_host(&question.qname.to_string()).filter(|_| wants_address) {
        Some(host) => resolve(&host, filter).await,
        None => Err(RCODE::Refused),
    };
    match outcome {
        Ok(addresses) => {
            let records = addresses.into_iter().filter_map(record).take(MAX_ADDRESSES);
            let answer =
                |it| ResourceRecord::new(question.qname.clone(), CLASS::IN, TTL_SECONDS, it);
            reply.answers.extend(records.map(answer));
        }
        Err(code) => *reply.rcode_mut() = code,
    }
    reply.build_bytes_vec_compressed().ok()
}

async fn resolve(host: &str, filter: &HostFilter) -> Result<Vec<IpAddr>, RCODE> {
    if host == "localhost" || host.ends_with(".localhost") {
        return Ok(vec![IpAddr::from([127, 0, 0, 1])]);
    }
    // After "no such name", the client would try the name again with each of its search domains.
    if !filter.allows(host).await {
        return Err(RCODE::Refused);
    }
    let found = tokio::net::lookup_host((host, 0)).await.map_err(|_| RCODE::NameError)?;
    let addresses: Vec<_> = found.map(|address| address.ip()).collect();
    filter.record_reached(host);
    filter.record_resolved(host, &addresses);
    Ok(addresses)
}
