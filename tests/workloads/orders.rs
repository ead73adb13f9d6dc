// Usage: orders SECONDS. Threads send text through sockets, and parse and rank what arrives.
use std::collections::{BTreeMap, HashMap};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::os::raw::c_long;
use std::os::unix::net::UnixStream;
use std::thread;

extern "C" {
    fn clock() -> c_long;
}

fn send(socket: UnixStream) {
    let mut output = BufWriter::new(socket);
    for i in 0..20_000u64 {
        writeln!(output, "customer{} {:.2}", i * 7919 % 1000, i as f64 / 7.0).unwrap();
    }
}

fn serve() -> BTreeMap<String, f64> {
    let (near, far) = UnixStream::pair().unwrap();
    let sender = thread::spawn(move || send(far));
    let mut prices: HashMap<String, Vec<f64>> = HashMap::new();
    for line in BufReader::new(near).lines().map(Result::unwrap) {
        let (customer, price) = line.split_once(' ').unwrap();
        prices.entry(customer.to_owned()).or_default().push(price.parse().unwrap());
    }
    sender.join().unwrap();
    prices
        .into_iter()
        .map(|(customer, mut list)| {
            list.sort_by(|a, b| b.total_cmp(a));
            (customer, list[list.len() / 2])
        })
        .collect()
}

fn main() {
    let seconds: f64 = std::env::args().nth(1).unwrap().parse().unwrap();
    while (unsafe { clock() } as f64) < seconds * 1e6 {
        assert_eq!(serve().len(), 1000);
    }
}
