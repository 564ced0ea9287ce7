// Does what its first argument names. Most of these begin before the input is read.
package main

import (
	secret "crypto/rand"
	"fmt"
	"hash/maphash"
	"io"
	"math/rand"
	rand2 "math/rand/v2"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	_ "unsafe"
)

//go:linkname nanotime runtime.nanotime
func nanotime() int64

//go:linkname fastrand runtime.fastrand
func fastrand() uint32

// Each gives a value that no two calls may share.
var draws = map[string]func() any{
	"math":     func() any { return rand.Int() },
	"v2":       func() any { return rand2.Int() },
	"seeded":   func() any { return rand.New(rand.NewSource(time.Now().UnixNano())).Int() },
	"crypto":   func() any { b := make([]byte, 8); secret.Read(b); return b },
	"maphash":  func() any { return new(maphash.Hash).Sum64() },
	"nanotime": func() any { return nanotime() },
	"fastrand": func() any { return [2]uint32{fastrand(), fastrand()} },
}

var early = drawIf("early")

func drawIf(mode string) any {
	if os.Args[1] != mode {
		return nil
	}
	return draws[os.Args[2]]()
}

func input() string {
	text, _ := io.ReadAll(os.Stdin)
	return string(text)
}

type tree struct{ left, right *tree }

func grow(depth int) *tree {
	if depth == 0 {
		return nil
	}
	return &tree{grow(depth - 1), grow(depth - 1)}
}

func (t *tree) count() int {
	if t == nil {
		return 0
	}
	return 1 + t.left.count() + t.right.count()
}

// Uses goroutines, maps and the collector, but neither the clock nor random numbers.
func work() int {
	counts, kept := make(chan int), grow(16)
	for worker := 0; worker < 8; worker++ {
		go func() {
			seen := map[int]int{}
			for round := 0; round < 8; round++ {
				seen[round%3] += grow(14).count()
			}
			counts <- seen[0] + seen[1] + seen[2]
		}()
	}
	total := 0
	for worker := 0; worker < 8; worker++ {
		total += <-counts
	}
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	if stats.NumGC < 2 {
		panic("the collector has not run")
	}
	return total + kept.count()
}

func timers() {
	start, order := time.Now(), make(chan int, 3)
	for _, hours := range []int{3, 1, 2} {
		hours := hours
		time.AfterFunc(time.Duration(hours)*time.Hour, func() { order <- hours })
	}
	fmt.Println(<-order, <-order, <-order, time.Since(start).Round(time.Minute))
}

func spin() {
	var isDone atomic.Bool
	go isDone.Store(true)
	for !isDone.Load() {
		time.Now()
	}
	fmt.Println("preempted")
}

func dereference(t *tree) {
	defer func() { fmt.Println(recover()) }()
	fmt.Println(t.left)
}

// Ends threads, whose generators then become garbage.
func endThreads() {
	var group sync.WaitGroup
	for thread := 0; thread < 20; thread++ {
		group.Add(1)
		go func() { runtime.LockOSThread(); runtime.Gosched(); group.Done() }()
	}
	group.Wait()
}

func main() {
	switch os.Args[1] {
	case "early":
		fmt.Println(early, input())
	case "main":
		fmt.Println(drawIf("main"), input())
	case "late":
		endThreads()
		work()
		fmt.Println(input(), drawIf("late"))
	case "order":
		keys := map[int]bool{}
		for key := 0; key < 100; key++ {
			keys[key] = true
		}
		input()
		for round := 0; round < 8; round++ {
			for key := range keys {
				fmt.Print(key, " ")
				break
			}
		}
	case "pure":
		// A generator that the program has seeded must not be reseeded.
		own := rand2.NewChaCha8([32]byte{1})
		fmt.Println(own.Uint64(), work(), input(), work(), own.Uint64())
	case "alarm":
		time.AfterFunc(100*time.Millisecond, func() { panic("too late") })
		text := input()
		time.Sleep(time.Millisecond)
		fmt.Println(text)
	case "runtime":
		input()
		timers()
		spin()
		dereference(nil)
		fmt.Println(work())
	case "deadlock":
		input()
		<-make(chan int)
	case "hold":
		// Keeps this many megabytes, and makes ten times as much garbage.
		var megabytes int
		fmt.Scan(&megabytes)
		kept := make([][]byte, megabytes*16)
		for index := 0; index < 10*len(kept); index++ {
			block := make([]byte, 64<<10)
			for at := 0; at < len(block); at += 4096 {
				block[at] = 1
			}
			kept[index%len(kept)] = block
		}
		fmt.Println(megabytes)
	}
}
