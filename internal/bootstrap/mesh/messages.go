package mesh

import (
	"errors"

	"github.com/gogex/gogex/internal/bootstrap"
)

var codec = bootstrap.Messages.With(
	arrival{}, attach{}, probe{}, later{}, admitted{}, denied{}, start{}, withdrawal{}, &departure{}, retold{}, alive{}, packed{},
)

// The questions, one of which opens each connection. Join counts the caller's joins.
type (
	// An arrival asks rank 0 to admit the caller.
	arrival struct {
		Join     int
		Size     int
		Instance []byte
		Place    place
		Port     uint16
	}
	// attach goes to the rank that should be the next server.
	attach struct{ Join int }
	// A probe goes to a rank that is missed, or on the open link to a server that may be stopped.
	probe struct{ Join int }
)

// What follows them, beside the messages of package bootstrap.
type (
	later    struct{ Why string }            // ask again
	alive    struct{}                        // to rank 0, which waits for this rank to join again
	admitted struct{}                        // the connection stays open
	denied   struct{ Cause bootstrap.Cause } // the join has failed
	// start is what rank 0 tells the others once all have arrived.
	start struct {
		Secret [32]byte
		Ring   []byte
		Roster *roster
	}
	withdrawal struct{ Why string }   // to rank 0: this rank waits no longer for the start
	retold     struct{ Of departure } // to a server: an expulsion that it may not know of
)

func is[T any](message any) bool {
	_, ok := message.(T)
	return ok
}

func denial(err error) denied { return denied{bootstrap.Because(err)} }

// A departure says that a rank is out of the session. It is never changed once it is made.
type departure struct {
	Rank  int
	Fate  fate
	Cause bootstrap.Cause // unless it left
}

type fate int

// The fates. The last three are expulsions.
const (
	left        fate = iota // in order
	failed                  // it left with a cause, or its process ended
	secondary               // it left because another had failed
	expelled                // for good
	provisional             // it may yet be the other side of a partition that goes on
	outvoted                // its side has no majority, and so neither have the others on its host
)

func departs(rank int, f fate, why string) *departure {
	return &departure{rank, f, bootstrap.Because(errors.New(why))}
}

// departureOf returns the departure that a rank's Leave or Fail makes, and nil for any other message.
func departureOf(rank int, message any) *departure {
	switch m := message.(type) {
	case bootstrap.Leave:
		return &departure{Rank: rank}
	case bootstrap.Fail:
		if m.Blames != rank {
			return &departure{rank, secondary, m.Cause}
		}
		return &departure{rank, failed, m.Cause}
	}
	return nil
}

func (d *departure) expulsion() bool { return d.Fate >= expelled }

func (d *departure) final() bool { return d.Fate != provisional }

func (d *departure) as(f fate) *departure { return &departure{d.Rank, f, d.Cause} }
