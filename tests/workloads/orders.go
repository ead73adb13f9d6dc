// Usage: orders SECONDS. Goroutines send JSON through pipes, and sort and compress what arrives.
package main

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"math/rand"
	"os"
	"sort"
	"strconv"
	"sync"
	"syscall"
)

type order struct {
	Customer string
	Items    map[string]int
}

func send(pipe *os.File) {
	defer pipe.Close()
	encoder := json.NewEncoder(pipe)
	for i := 0; i < 500; i++ {
		items := map[string]int{}
		for len(items) < 8 {
			items[fmt.Sprint("item", rand.Intn(100))] = i
		}
		encoder.Encode(order{fmt.Sprint("customer", rand.Intn(1000)), items})
	}
}

func serve() {
	reader, writer, err := os.Pipe()
	if err != nil {
		panic(err)
	}
	defer reader.Close()
	go send(writer)

	var orders []order
	for decoder := json.NewDecoder(reader); decoder.More(); {
		orders = append(orders, order{})
		decoder.Decode(&orders[len(orders)-1])
	}
	sort.Slice(orders, func(a, b int) bool { return orders[a].Customer < orders[b].Customer })
	archive := gzip.NewWriter(io.Discard)
	fmt.Fprint(archive, orders)
	archive.Close()
}

func cpuSeconds() float64 {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
}

func main() {
	seconds, _ := strconv.ParseFloat(os.Args[1], 64)
	var servers sync.WaitGroup
	for i := 0; i < 4; i++ {
		servers.Add(1)
		go func() {
			defer servers.Done()
			for cpuSeconds() < seconds {
				serve()
			}
		}()
	}
	servers.Wait()
}
