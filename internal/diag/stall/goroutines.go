package stall

import (
	"slices"
	"strconv"
	"strings"

	"github.com/gogex/gogex/internal/diag/survey"
)

// A State says what could make a goroutine act.
type State int

// The states.
const (
	Active     State = iota // time, the system, a driver, or nothing at all
	OnChannels              // channels, which a timer or a signal may feed
	InEngine                // it is parked in a wait, whose entry says. One that is not yet listed is about to wake
	AtLock                  // it tries again and again for an engine's progress lock
	OnOthers                // only another goroutine
	Background              // it is gogex's or go test's, and acts only on what the program does, or on a death
)

// A Goroutine is one of this process's, or a wait's.
type Goroutine struct {
	ID    uint64
	State State
	Place survey.Place
	// Closing says that it is in a Close. Finished says that this is the one that follows a rank's function, which has
	// returned nil.
	Closing, Finished bool
	Handling          bool // it runs a handler
	Direct            bool // a public package has called the engine, with no layer between
}

var (
	runsHandler = module + "internal/core/engine.(*Engine).runMarked"
	takesLock   = module + "internal/core/engine.(*Engine).lock"
	serves      = module + "internal/core/engine.(*Engine).serve"
	carries     = module + "conduit.carry"
)

// Goroutines returns all goroutines but the caller's, or false if there are too many. It stops the world for a moment.
func Goroutines() (all []Goroutine, whole bool) {
	text, whole := dump(maxFullDump)
	for text := range strings.SplitSeq(text, "\n\n") {
		heading, _, _ := strings.Cut(strings.TrimPrefix(text, "goroutine "), "\n")
		digits, _, _ := strings.Cut(heading, " ")
		_, state, _ := strings.Cut(heading, "[")
		state = state[:max(strings.IndexAny(state, ",]"), 0)]
		frames := parseFrames(text)
		g := goroutineOf(frames)
		g.ID, _ = strconv.ParseUint(digits, 10, 64)
		g.State = stateOf(state, frames)
		all = append(all, g)
	}
	return all, whole
}

// GoroutineAt describes a stack from runtime.Callers. The result has no ID and no State.
func GoroutineAt(stack []uintptr) Goroutine { return goroutineOf(framesOf(stack)) }

func goroutineOf(frames []frame) Goroutine {
	g := Goroutine{Place: placeOf(frames)}
	g.Handling = slices.ContainsFunc(frames, func(f frame) bool { return f.function == runsHandler })
	if i := slices.IndexFunc(frames, func(f frame) bool { return !f.within("internal/core/engine/") }); i >= 0 {
		g.Direct = frames[i].within("gex/")
	}
	for i, f := range frames {
		if f.inProgram() {
			break
		}
		if f.public() && strings.HasSuffix(f.function, ".Close") {
			g.Closing = true
			g.Finished = i+1 < len(frames) && (frames[i+1].name() == "gex.Main" || frames[i+1].within("gex/gextest/")) &&
				!frames[i+1].inProgram()
		}
	}
	return g
}

// backgroundPackages are the packages whose own goroutines carry messages, keep watch or write profiles.
var backgroundPackages = []string{
	module + "internal/bootstrap/", module + "conduit/", module + "internal/diag/deadlock/", module + "internal/core/engine/",
	module + "internal/diag/stall/", module + "internal/diag/trace/", "os/signal/", "runtime/pprof/", "runtime/trace/",
}

// inConduit reports whether a goroutine works for a conduit from another module, whose frames look like the program's.
// Either conduit.Go has started it, or it is the engine's and sleeps in the conduit.
func inConduit(frames []frame) bool {
	for i, f := range frames {
		if f.function == carries || f.function == serves && i > 0 && frames[i-1].inProgram() {
			return true
		}
	}
	return false
}

func stateOf(state string, frames []frame) State {
	// The outermost frame says whose it is, unless that only runs others' functions, as WaitGroup.Go's does.
	own := slices.DeleteFunc(slices.Clone(frames), func(f frame) bool {
		return f.pkg == "runtime/" || f.pkg == "sync/" || f.within("internal/sys/serial/")
	})
	if len(own) == 0 {
		return Active
	}
	program, top, bottom := slices.ContainsFunc(own, frame.inProgram), own[0], own[len(own)-1]
	if !program && bottom.under(backgroundPackages...) && !strings.HasPrefix(bottom.function, "os/signal.NotifyContext") || inConduit(own) {
		return Background
	}
	if slices.ContainsFunc(own[:min(len(own), 3)], func(f frame) bool { return f.function == takesLock }) {
		return AtLock
	}
	switch state {
	case "chan receive", "select":
		switch {
		case top.inProgram():
		case top.under("testing/", module+"gex/gextest/"): // their timers only end a test that hangs
			return Background
		case top.within("internal/core/engine/"):
			return InEngine
		case top.under(module) && (state != "select" || !program): // a select that the program calls may have its context
			return OnOthers
		}
		return OnChannels
	case "chan send", "chan receive (nil chan)", "chan send (nil chan)", "select (no cases)", "coroutine",
		"sync.Cond.Wait", "sync.Mutex.Lock", "sync.RWMutex.Lock", "sync.RWMutex.RLock", "sync.WaitGroup.Wait":
		return OnOthers
	}
	return Active
}
