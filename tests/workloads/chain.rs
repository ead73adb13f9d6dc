//! chain MILLISECONDS burns CPU time at the end of one known chain of calls.

extern "C" {
    fn clock() -> i64;
}

static mut SINK: u64 = 0;

struct Wheel;

impl Wheel {
    #[inline(always)]
    fn spin(&self) {
        let mut turn: u64 = 0;
        while turn < 200_000 {
            unsafe { std::ptr::write_volatile(std::ptr::addr_of_mut!(SINK), turn) };
            turn += 1;
        }
    }
}

#[inline(never)]
fn leaf(milliseconds: i64) {
    while unsafe { clock() } < milliseconds * 1000 {
        Wheel.spin();
    }
}

#[inline(never)]
fn outer(milliseconds: i64) {
    leaf(milliseconds);
    println!("done");
}

fn main() {
    outer(std::env::args().nth(1).unwrap().parse().unwrap());
}
