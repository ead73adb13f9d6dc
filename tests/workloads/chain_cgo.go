// chain_cgo MILLISECONDS burns CPU time in the chain of chain.c, which is linked in as a library.
package main

// void outer(long milliseconds);
import "C"

import (
	"os"
	"strconv"
)

//go:noinline
func enter(milliseconds int) {
	C.outer(C.long(milliseconds))
}

func main() {
	milliseconds, _ := strconv.Atoi(os.Args[1])
	enter(milliseconds)
}
