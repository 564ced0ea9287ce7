// Summarize reads one access log, plain or compressed with gzip, and prints its summary.
package main

import (
	"bufio"
	"compress/gzip"
	"encoding/json"
	"io"
	"log"
	"os"
	"regexp"
	"strconv"

	"accesslog/traffic"
)

// It is compiled once, before the snapshot. The groups are the path, the status and the size.
var request = regexp.MustCompile(`^\S+ \S+ \S+ \[[^]]+\] "\S+ ([^ ?"]+)[^"]*" (\d{3}) (\d+|-)`)

func main() {
	log.SetFlags(0)
	summary, err := summarize(bufio.NewReader(os.Stdin))
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(summary)
	}
	if err != nil {
		log.Fatalf("cannot read the log: %v", err)
	}
}

func summarize(input *bufio.Reader) (summary traffic.Summary, err error) {
	var text io.Reader = input
	if magic, _ := input.Peek(2); string(magic) == "\x1f\x8b" {
		if text, err = gzip.NewReader(input); err != nil {
			return summary, err
		}
	}
	lines := bufio.NewScanner(text)
	lines.Buffer(nil, 16<<20)
	for lines.Scan() {
		fields := request.FindStringSubmatch(lines.Text())
		if fields == nil {
			summary.Unreadable++
			continue
		}
		path := traffic.Path{Requests: 1}
		if fields[2] >= "500" {
			path.Errors = 1
		}
		summary.Count(fields[1], path)
		// A dash stands for no body.
		size, _ := strconv.ParseInt(fields[3], 10, 64)
		summary.Bytes += size
	}
	return summary, lines.Err()
}
