// Go groupcache as a contestant: main owner|client ADDRESS ENTRIES BYTES LANES. It speaks as worker.js does.
package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/golang/groupcache"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	isOwner, address := os.Args[1] == "owner", os.Args[2]
	entries, bytes, lanes := must(strconv.Atoi(os.Args[3])), must(strconv.Atoi(os.Args[4])), must(strconv.Atoi(os.Args[5]))
	padding := strings.Repeat("x", bytes-len("user:1000000"))

	// A client has no room, and so keeps no hot copies.
	self, room := "http://client.invalid", int64(0)
	if isOwner {
		self, room = "http://"+address, 64<<20
	}
	pool := groupcache.NewHTTPPool(self)
	pool.Set("http://" + address)
	// The default transport keeps two idle connections, and would open a new one for most gets.
	transport := &http.Transport{MaxIdleConnsPerHost: 2 * lanes, DisableCompression: true}
	pool.Transport = func(context.Context) http.RoundTripper { return transport }

	var isFilled atomic.Bool
	group := groupcache.NewGroup("users", room, groupcache.GetterFunc(func(_ context.Context, key string, value groupcache.Sink) error {
		if isFilled.Load() {
			log.Fatalf("%s was loaded while the cache was warm", key)
		}
		return value.SetString(key + padding)
	}))
	get := func(id int) {
		key := "user:" + strconv.Itoa(1_000_000+id%entries)
		var value groupcache.ByteView
		err := group.Get(context.Background(), key, groupcache.ByteViewSink(&value))
		if err != nil || value.Len() != bytes || !value.Slice(0, len(key)).EqualString(key) {
			log.Fatalf("%s has a wrong value: %v", key, err)
		}
	}

	if isOwner {
		for id := 0; id < entries; id++ {
			get(id)
		}
		go http.Serve(must(net.Listen("tcp", address)), pool)
	}
	isFilled.Store(true)
	fmt.Println(1)

	var asked atomic.Int64
	for end, steps := int64(0), int64(0); ; asked.Store(end) {
		if _, err := fmt.Scan(&steps); err != nil {
			return
		}
		end += steps
		start := time.Now()
		var running sync.WaitGroup
		for lane := 0; lane < lanes; lane++ {
			running.Add(1)
			go func() {
				defer running.Done()
				for id := asked.Add(1); id <= end; id = asked.Add(1) {
					get(int(id))
				}
			}()
		}
		running.Wait()
		fmt.Println(time.Since(start).Seconds() * 1000)
		if hits := group.Stats.CacheHits.Get(); hits > 0 {
			log.Fatalf("%d gets did not go to the peer", hits)
		}
	}
}
