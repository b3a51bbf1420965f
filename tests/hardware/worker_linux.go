package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/mk"
	_ "github.com/gogex/gogex/mk/all"
	"github.com/gogex/gogex/mk/mktest"
)

// A worker is one process of a case.
type worker struct {
	*gex.Client
	kind   *mk.Kind
	spec   string // as the user gave it, so perhaps a class alone
	shared bool   // all of a host's ranks are on one device
}

// A message goes from a worker to the session, as one line of standard output after messageMark. One field is set.
type message struct {
	Finished bool    `json:",omitempty"`
	Skip     skip    `json:",omitempty"`
	Note     string  `json:",omitempty"`
	Figure   *figure `json:",omitempty"`
	Pair     *pair   `json:",omitempty"`
}

// messageMark sets messages apart from what a driver prints.
const messageMark = "hardware: "

func (m message) send() {
	text, _ := json.Marshal(m) // no figure is infinite
	fmt.Printf("%s%s\n", messageMark, text)
}

func readMessages(stdout []byte, finishers int, r *result) error {
	var finished int
	var cannot error
	for line := range bytes.Lines(stdout) {
		var m message
		_, text, _ := bytes.Cut(line, []byte(messageMark))
		switch err := json.Unmarshal(text, &m); {
		case err != nil:
		case m.Finished:
			finished++
		case m.Skip != "":
			cannot = m.Skip
		case m.Figure != nil:
			r.Figures = append(r.Figures, *m.Figure)
		case m.Pair != nil:
			r.Pairs = append(r.Pairs, *m.Pair)
		case !slices.Contains(r.Notes, m.Note):
			r.Notes = append(r.Notes, m.Note)
		}
	}
	slices.SortFunc(r.Pairs, func(a, b pair) int { return cmp.Or(a.From-b.From, a.To-b.To) })
	if finished != finishers {
		return fmt.Errorf("%d of %d processes finished their checks", finished, finishers)
	}
	return cannot
}

// work is the whole life of a worker. An error ends it at once with nothing closed, since closing might hang and hide it.
func work(name, spec string) {
	i := slices.IndexFunc(trials, func(t trial) bool { return t.name == name && t.program == nil })
	if i < 0 {
		fmt.Fprintf(os.Stderr, "hardware: no case %q has workers\n", name)
		os.Exit(2)
	}
	if trials[i].body == nil {
		checkClass(spec)
	}
	for name, value := range trials[i].settings {
		check(os.Setenv(name, value))
	}
	gex.Main(func(ctx context.Context, c *gex.Client) (err error) {
		w, device := &worker{Client: c, spec: spec, shared: true}, spec
		if count, _ := mk.Count(spec); count > 1 && !strings.Contains(spec, ":") && !trials[i].shared { // Open says why there are none
			device, w.shared = fmt.Sprintf("%s:%d", spec, c.LocalRank()%count), false
		}
		if w.kind, err = mk.Open(device); err != nil {
			return err
		}
		var reason skip
		if err := try(func() { trials[i].body(ctx, w) }); errors.As(err, &reason) {
			message{Skip: reason}.send()
		} else if err != nil {
			return err
		}
		message{Finished: true}.send()
		return nil
	})
}

// A failure is what check panics with.
type failure struct{ err error }

// check ends a case that has met an error or a skip, as t.Fatal ends a test.
func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// try returns the error with which check ended f, if it did.
func try(f func()) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case failure:
			err = cause.err
		default:
			panic(cause)
		}
	}()
	f()
	return nil
}

// during starts the text of any failure in f with what.
func during(what string, f func()) {
	if err := try(f); err != nil {
		check(fmt.Errorf("%s: %w", what, err))
	}
}

// checkClass runs mktest as a test binary would, and exits.
func checkClass(spec string) {
	os.Args = []string{os.Args[0], "-test.v"} // which shows the step that hung
	all := func(string, string) (bool, error) { return true, nil }
	testing.Main(all, []testing.InternalTest{{Name: "mktest", F: func(t *testing.T) {
		mktest.Run(t, spec)
		message{Finished: !t.Failed()}.send()
	}}}, nil, nil)
}

// step says what a rank is about to do, so that the output of a hung case ends with it.
func (w *worker) step(format string, args ...any) {
	fmt.Printf("rank %d: %s\n", w.Rank(), fmt.Sprintf(format, args...))
}

// peer returns the rank at a distance round the ring.
func (w *worker) peer(distance int) int { return (w.Rank() + distance%w.Size() + w.Size()) % w.Size() }

// class returns the hooks of the worker's kind.
func (w *worker) class() mk.Class {
	classes := mk.Classes()
	return classes[slices.IndexFunc(classes, func(c mk.Class) bool { return c.Name == classOf(w.spec) })]
}
