// Package traffic counts the requests in a web server's logs.
package traffic

// A Summary is what one function hands to the next, as JSON.
type Summary struct {
	Requests int64
	Bytes    int64
	// Unreadable counts the lines that are not in the Common Log Format.
	Unreadable int64
	Paths      map[string]Path
}

// A Path has the counts for one path.
type Path struct {
	Requests int64
	// Errors counts the responses with a status of 500 or more.
	Errors int64
}

// Count adds requests for one path.
func (s *Summary) Count(name string, more Path) {
	if s.Paths == nil {
		s.Paths = map[string]Path{}
	}
	old := s.Paths[name]
	s.Paths[name] = Path{old.Requests + more.Requests, old.Errors + more.Errors}
	s.Requests += more.Requests
}

// Add adds all of another summary.
func (s *Summary) Add(other Summary) {
	s.Bytes += other.Bytes
	s.Unreadable += other.Unreadable
	for name, path := range other.Paths {
		s.Count(name, path)
	}
}
