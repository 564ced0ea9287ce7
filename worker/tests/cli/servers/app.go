// Command app has the same routes as the other servers of these tests.
package main

import (
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"
)

func main() {
	count := 0
	http.HandleFunc("/items/", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, r.URL.Path, r.URL.Query(), r.Header["X-Tag"], r.Cookies())
	})
	http.HandleFunc("/digest", func(w http.ResponseWriter, r *http.Request) {
		hash := sha256.New()
		_, err := io.Copy(hash, r.Body)
		fmt.Fprintf(w, "%x %v %s", hash.Sum(nil), err, r.Header.Get("Content-Type"))
	})
	http.HandleFunc("/login", func(w http.ResponseWriter, r *http.Request) {
		http.SetCookie(w, &http.Cookie{Name: "a", Value: "1"})
		http.SetCookie(w, &http.Cookie{Name: "b", Value: "2", HttpOnly: true})
		http.Redirect(w, r, "/items/é", http.StatusSeeOther)
	})
	http.HandleFunc("/empty", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
	http.HandleFunc("/bytes/", func(w http.ResponseWriter, r *http.Request) {
		piece := strings.Repeat("0123456789", 100_000)
		for left, _ := strconv.Atoi(r.URL.Path[len("/bytes/"):]); left > 0; left-- {
			fmt.Fprint(w, piece)
		}
	})
	http.HandleFunc("/count", func(w http.ResponseWriter, _ *http.Request) {
		count++
		fmt.Fprint(w, count)
	})
	http.HandleFunc("/random", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, rand.Int()) })
	http.HandleFunc("/spin", func(http.ResponseWriter, *http.Request) {
		for {
			count++
		}
	})
	http.HandleFunc("/events", func(w http.ResponseWriter, _ *http.Request) {
		for range time.Tick(time.Second) {
			fmt.Fprint(w, "data: 1\n\n")
			w.(http.Flusher).Flush()
		}
	})
	panic(http.ListenAndServe("127.0.0.1:"+os.Getenv("PORT"), nil))
}
