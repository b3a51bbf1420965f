package verbs

import "github.com/gogex/gogex/internal/sys/dl"

// An Event is news of a device that no completion carries.
type Event struct {
	Kind  uint32
	Port  int    // for the kinds that are about one
	Queue uint32 // likewise, its number
}

func (e Event) String() string { return dl.StringAt(lib.eventText.Call(uintptr(e.Kind))) }

// Event takes the next one, if there is any. It has one caller at a time.
func (d *Device) Event() (e Event, found bool) {
	if int32(lib.getAsync.Call(d.eventArgs[:]...)) != 0 {
		return Event{}, false
	}
	switch e.Kind = d.event.kind; e.Kind {
	case QueueFatal, QueueBadRequest, QueueBadAccess: // the queue cannot be destroyed until the event is acknowledged
		e.Queue = at[queueHead](d.event.element).number
	case PortUp, PortDown, LIDChanged, KeysChanged, GIDsChanged:
		e.Port = int(int32(d.event.element))
	}
	lib.ackAsync.Call(d.eventArgs[1:]...)
	return e, true
}
