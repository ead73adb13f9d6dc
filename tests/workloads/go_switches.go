// go_switches MODE burns CPU time where Go's runtime has left the goroutine's stack.
package main

import (
	"os"
	"runtime"
	"syscall"
	"time"
)

//go:noinline
func deep(depth int) int {
	var pad [100]int
	pad[depth%100] = depth
	if depth > 0 {
		pad[7] += deep(depth - 1)
	}
	return pad[7]
}

//go:noinline
func grow() {
	done := make(chan int)
	go func() { done <- deep(40) }()
	<-done
}

//go:noinline
func readClock() {
	time.Now()
}

//go:noinline
func trace() {
	var callers [8]uintptr
	runtime.Callers(0, callers[:])
}

//go:noinline
func signalSelf() {
	syscall.Tgkill(os.Getpid(), syscall.Gettid(), syscall.SIGURG)
}

func main() {
	work := map[string]func(){
		"grow": grow, "clock": readClock, "trace": trace, "signal": signalSelf,
	}[os.Args[1]]
	var budget int64 = 150e6
	if os.Args[1] == "signal" {
		budget = 900e6 // nearly all of it goes to the kernel
	}
	var usage syscall.Rusage
	for usage.Utime.Nano()+usage.Stime.Nano() < budget {
		for i := 0; i < 500; i++ {
			work()
		}
		syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	}
}
