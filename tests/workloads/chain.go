// chain MILLISECONDS burns CPU time at the end of one known chain of calls.
package main

import (
	"os"
	"strconv"
	"syscall"
)

var sink uint64

func spin() {
	for i := uint64(0); i < 200000; i++ { // line: spin
		sink = sink*3 + i
	}
}

func usedMilliseconds() int64 {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return (usage.Utime.Nano() + usage.Stime.Nano()) / 1e6
}

//go:noinline
func leaf(milliseconds int64) {
	for end := usedMilliseconds() + milliseconds; usedMilliseconds() < end; {
		spin() // line: leaf
	}
}

func middle(milliseconds int64) {
	leaf(milliseconds) // line: middle
}

//go:noinline
func outer(milliseconds int64) {
	middle(milliseconds) // line: outer
}

func main() {
	milliseconds, _ := strconv.ParseInt(os.Args[1], 10, 64)
	outer(milliseconds) // line: main
}
