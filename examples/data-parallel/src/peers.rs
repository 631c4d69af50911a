//! The other processes, through burn-communication: each offers its tensor, and downloads those of the others.
//!
//! This is the transport under burn-collective, whose own all-reduce across processes returns only once in 0.21.0: the
//! barrier that ends it never clears its list of arrivals.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use burn::prelude::*;
use burn_communication::data_service::{TensorDataServer, TensorDataService};
use burn_communication::websocket::{WebSocket, WsClient, WsServer};
use burn_communication::{Address, ProtocolClient, ProtocolServer};
use himada_burn::{HimadaBackend, HimadaDevice};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;

/// The pause between tries to reach a process that has not started yet.
const RETRY: Duration = Duration::from_millis(100);

pub struct Peers {
    runtime: Runtime,
    link: Arc<Link>,
    rank: usize,
    timeout: Duration,
    exchanges: u64,
}

struct Link {
    /// In order of rank.
    others: Vec<Address>,
    tensors: Arc<TensorDataService<HimadaBackend, WebSocket>>,
    /// A permit for each process that has come to a meeting.
    arrivals: Semaphore,
}

impl Link {
    /// Waits until every other process has called this too.
    async fn meet(&self) -> Result<()> {
        for other in &self.others {
            while WsClient::connect(other.clone(), "meet").await.is_none() {
                tokio::time::sleep(RETRY).await;
            }
        }
        self.arrivals.acquire_many(self.others.len() as u32).await?.forget();
        Ok(())
    }

    /// Offers `own`, and gives what the others offer under the same `number`.
    async fn exchange(&self, number: u64, own: TensorData) -> Result<Vec<TensorData>> {
        let shape = own.shape.clone();
        self.tensors.expose_data(own, self.others.len() as u32, number.into()).await;
        let mut theirs = Vec::new();
        for other in &self.others {
            let data = self.tensors.download_tensor(other.clone(), number.into()).await;
            let data = data.with_context(|| format!("{other} has gone"))?;
            ensure!(data.shape == shape, "{other} has another model");
            theirs.push(data);
        }
        Ok(theirs)
    }
}

impl Peers {
    /// Listens on the port of `addresses[rank]`, and waits for the processes at the other addresses.
    pub fn join(addresses: &[SocketAddr], rank: usize, timeout: Duration) -> Result<Self> {
        let mut others: Vec<_> = addresses
            .iter()
            .map(|address| format!("ws://{address}").parse())
            .collect::<Result<_, String>>()
            .map_err(|cause| anyhow!(cause))?;
        others.remove(rank);
        let tensors = Arc::new(TensorDataService::new(Default::default()));
        let link = Arc::new(Link { others, tensors, arrivals: Semaphore::new(0) });
        // With a second thread, the service could miss a tensor that is offered just as it starts to wait for it.
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;

        let (port, host) = (addresses[rank].port(), link.clone());
        let server = WsServer::new(port).route_tensor_data_service(link.tensors.clone());
        let server = server.route("/meet", move |_| async move { host.arrivals.add_permits(1) });
        let server = runtime.spawn(server.serve(std::future::pending()));

        let peers = Self { runtime, link: link.clone(), rank, timeout, exchanges: 0 };
        peers.wait_for("joining", async move {
            tokio::select! {
                ended = server => bail!("cannot listen on port {port}: {:?}", ended?),
                met = link.meet() => met,
            }
        })?;
        Ok(peers)
    }

    /// The mean of the tensors that the processes each give. All sum in order of rank, and so get the same bits.
    pub fn mean(&mut self, tensor: Tensor<HimadaBackend, 1>) -> Result<Tensor<HimadaBackend, 1>> {
        self.exchanges += 1;
        let (link, number, own) = (self.link.clone(), self.exchanges, tensor.to_data());
        let theirs = self.wait_for("averaging", async move { link.exchange(number, own).await })?;
        let mut all: Vec<_> = theirs.into_iter().map(|data| Tensor::from_data(data, &HimadaDevice)).collect();
        all.insert(self.rank, tensor);
        Ok(Tensor::stack::<2>(all, 0).mean_dim(0).squeeze_dim(0))
    }

    /// Stays until the others have downloaded all that they need.
    pub fn leave(self) -> Result<()> {
        let link = self.link.clone();
        self.wait_for("leaving", async move {
            link.tensors.close().await;
            link.meet().await
        })
    }

    /// Runs `work` as a task, so that Burn's panic at a broken connection is an error too.
    fn wait_for<T: Send + 'static>(
        &self,
        what: &str,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let outcome = self.runtime.block_on(async {
            let ended = tokio::time::timeout(self.timeout, tokio::spawn(work)).await;
            ended.map_err(|_| anyhow!("no answer in {:?}", self.timeout))??
        });
        outcome.with_context(|| format!("{what} failed"))
    }
}
