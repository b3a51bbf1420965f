package msg_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/gextest"
	"github.com/gogex/gogex/gex/msg"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/internal/testing/testnet"
)

func init() {
	roles["model"] = func(r *rank) { model(r, must(strconv.ParseUint(os.Args[2], 10, 64))) }
}

func seed(t *testing.T) uint64 {
	s := must(strconv.ParseUint(cmp.Or(os.Getenv("GOGEX_TEST_SEED"), strconv.Itoa(rand.IntN(1e9))), 10, 64))
	t.Logf("GOGEX_TEST_SEED=%d", s)
	return s
}

func TestModelOnOneHost(t *testing.T) {
	for ranks := 1; ranks <= 7; ranks++ {
		t.Run(fmt.Sprint("n=", ranks), func(t *testing.T) {
			seed := seed(t)
			gextest.Run(t, ranks, program(func(r *rank) { model(r, seed) }))
		})
	}
}

func TestModelOnThreeHosts(t *testing.T) {
	network := testnet.New(t, testnet.Options{Hosts: 3})
	for ranks := 1; ranks <= 7; ranks++ {
		t.Run(fmt.Sprint("n=", ranks), func(t *testing.T) {
			hosts := strings.Join(network.Hosts()[max(0, 3-ranks):], ",")
			job := network.Command(t.Context(), "a", testenv.Build(t, "cmd/gexrun"), "-n", strconv.Itoa(ranks), "-H", hosts, "-timeout", "2m",
				must(os.Executable()), "model", fmt.Sprint(seed(t)))
			if out, err := job.CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
		})
	}
	if must(network.Datagrams(t.Context())) == 0 {
		t.Error("no datagram passed between the hosts")
	}
}

// model runs each part in a room that is nearly always full, and in a roomy one.
func model(r *rank, seed uint64) {
	for _, room := range []int{msg.LeastRoom, 512 << 10} {
		for _, part := range []func(*rank, *plan){matchesInOrder, survivesCancelling} {
			ctx, cancel := context.WithTimeout(r.ctx, time.Minute)
			own := r.on(r.c.World(), msg.WithRoom(room))
			own.ctx = ctx
			seed++
			part(own, &plan{seed, r.c.Size(), min(room/4-256, 64<<10) / 4})
			ok(own.m.Close(ctx))
			cancel()
		}
	}
}

// A plan says what each rank sends to each. Every rank can work out all of it.
type plan struct {
	seed  uint64
	ranks int
	eager int // the most elements that do not wait for their receive
}

type planned struct{ from, number, tag, length int }

const tags = 4

func (p *plan) random(streams ...int) *rand.Rand {
	var stream uint64
	for _, s := range streams {
		stream = stream<<12 + uint64(s) + 1
	}
	return rand.New(rand.NewPCG(p.seed, stream))
}

func (p *plan) longest() int { return 5 * p.eager }

func (p *plan) messages(from, to int) []planned {
	random := p.random(from, to)
	messages := make([]planned, 16+random.IntN(480/(p.ranks*p.ranks)))
	for i := range messages {
		lengths := []int{0, 1, 1 + random.IntN(20), random.IntN(100), random.IntN(p.eager), p.eager + random.IntN(2), random.IntN(p.longest())}
		messages[i] = planned{from, i, random.IntN(tags), lengths[random.IntN(len(lengths))]}
	}
	return messages
}

func (m planned) element(i int) uint32 { return uint32(m.from<<24+m.number<<12) + uint32(i)*2654435761 }

func (m planned) data() []uint32 {
	data := make([]uint32, m.length)
	for i := range data {
		data[i] = m.element(i)
	}
	return data
}

func (m planned) check(status msg.Status, data []uint32) {
	check(status == msg.Status{Source: m.from, Tag: m.tag, Len: m.length}, "got %+v, want %+v", status, m)
	check(slices.Equal(data[:m.length], m.data()), "wrong data in %+v", m)
}

// An inbox is what a rank has yet to receive, by source.
type inbox [][]planned

func (p *plan) inbox(to int) (in inbox) {
	for from := range p.ranks {
		in = append(in, p.messages(from, to))
	}
	return in
}

// take is the model: it removes a source's oldest message that matches a tag.
func (in inbox) take(from, tag int) planned {
	i := slices.IndexFunc(in[from], func(m planned) bool { return tag == msg.AnyTag || m.tag == tag })
	check(i >= 0, "rank %d has no more messages with tag %d", from, tag)
	m := in[from][i]
	in[from] = slices.Delete(in[from], i, i+1)
	return m
}

// pick returns a pattern that some message matches, however late that was sent.
func (in inbox) pick(random *rand.Rand) (from, tag int, found bool) {
	all := slices.Concat(in...)
	if len(all) == 0 {
		return 0, 0, false
	}
	m := all[random.IntN(len(all))]
	return m.from, []int{m.tag, m.tag, msg.AnyTag}[random.IntN(3)], true
}

// matchesInOrder has every kind of receive take messages in a random order, while they are being sent.
func matchesInOrder(r *rank, p *plan) {
	var senders sync.WaitGroup
	for to := range p.ranks {
		senders.Go(func() {
			var events []gex.Event
			for _, m := range p.messages(r.me, to) {
				events = append(events, msg.SendNB(r.m, to, m.tag, m.data()))
			}
			ok(gex.WaitAll(r.ctx, events...))
		})
	}
	in, random, dst := p.inbox(r.me), p.random(r.me), make([]uint32, p.longest())
	var started []func() // each checks a RecvNB, which is older than all later receives
	for from, tag, more := in.pick(random); more; from, tag, more = in.pick(random) {
		style := random.IntN(8)
		if style >= 5 {
			m := in.take(from, tag)
			own := make([]uint32, m.length)
			request := msg.RecvNB(r.m, from, tag, own)
			started = append(started, func() { m.check(must(request.Wait(r.ctx)), own) })
			continue
		}
		from = []int{from, msg.AnySource}[random.IntN(2)]
		var probed msg.Status
		switch style {
		case 0:
			probed = must(msg.Probe(r.ctx, r.m, from, tag))
		case 1:
			for found := false; !found; {
				var err error
				probed, found, err = msg.TryProbe(r.m, from, tag)
				ok(cmp.Or(err, r.ctx.Err()))
			}
		case 2:
			data, status, err := msg.RecvNew[uint32](r.ctx, r.m, from, tag)
			ok(err)
			check(len(data) == status.Len, "RecvNew gave %d elements and %+v", len(data), status)
			in.take(status.Source, tag).check(status, data)
			continue
		default:
			status := must(msg.Recv(r.ctx, r.m, from, tag, dst))
			in.take(status.Source, tag).check(status, dst)
			continue
		}
		status := must(msg.Recv(r.ctx, r.m, probed.Source, probed.Tag, dst[:probed.Len]))
		check(status == probed, "probed %+v, and received %+v", probed, status)
		in.take(status.Source, tag).check(status, dst)
	}
	for _, verify := range started {
		verify()
	}
	senders.Wait()
}

// retry repeats a call under deadlines that it often misses.
func retry(ctx context.Context, random *rand.Rand, call func(context.Context) error) {
	for limit := 20 * time.Microsecond; ; limit += limit / 2 {
		brief, cancel := context.WithTimeout(ctx, time.Duration(random.Int64N(int64(limit))))
		err := call(brief)
		if cancel(); !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			ok(err)
			return
		}
	}
}

// survivesCancelling has a goroutine for each tag and receiver that sends, and one for each tag that receives. All keep giving up.
// Each message must come once, in order.
func survivesCancelling(r *rank, p *plan) {
	var all sync.WaitGroup
	defer all.Wait()
	for tag := range tags {
		other := func(m planned) bool { return m.tag != tag }
		for to := range p.ranks {
			all.Go(func() {
				random := p.random(r.me, to, tag)
				for _, m := range slices.DeleteFunc(p.messages(r.me, to), other) {
					retry(r.ctx, random, func(ctx context.Context) error {
						data := m.data()
						defer clear(data) // which would spoil a send that went on
						return msg.Send(ctx, r.m, to, tag, data)
					})
				}
			})
		}
		all.Go(func() {
			in, random := p.inbox(r.me), p.random(r.me, p.ranks, tag)
			dst, idle := make([]uint32, p.longest()), make([]uint32, p.longest())
			for range slices.DeleteFunc(slices.Concat(in...), other) {
				retry(r.ctx, random, func(ctx context.Context) error {
					status, err := msg.Recv(ctx, r.m, msg.AnySource, tag, dst)
					if err == nil {
						in.take(status.Source, tag).check(status, dst)
						return nil
					}
					check(slices.Max(idle) == 0, "a cancelled receive has written to its buffer")
					clear(dst)
					dst, idle = idle, dst
					return err
				})
			}
		})
	}
}
