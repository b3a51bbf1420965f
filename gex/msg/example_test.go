package msg_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/msg"
	"github.com/gogex/gogex/internal/core/errs"
)

// onRanks runs fn on each rank of a job in this process, with a mailbox on the world.
func onRanks(ranks int, fn func(ctx context.Context, m *msg.Mailbox) error) {
	ctx := context.Background()
	clients, err := gex.InitAll(ctx, ranks, gex.Config{})
	if err != nil {
		log.Fatal(err)
	}
	errs.AtOnce(ranks, func(rank int) error {
		m, err := msg.Open(ctx, clients[rank].World())
		if err == nil {
			err = fn(ctx, m)
		}
		if err != nil {
			log.Fatal(err)
		}
		if err := errors.Join(m.Close(ctx), clients[rank].Close(ctx)); err != nil {
			log.Fatal(err)
		}
		return nil
	})
}

func ExampleOpen() {
	ctx := context.Background()
	c, err := gex.Init(ctx, gex.Config{})
	if err != nil {
		log.Fatal(err)
	}
	m, err := msg.Open(ctx, c.World())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("rank", m.Rank(), "of", m.Size())
	fmt.Println(m.Close(ctx), c.Close(ctx))
	// Output:
	// rank 0 of 1
	// <nil> <nil>
}

func ExampleSend() {
	onRanks(2, func(ctx context.Context, m *msg.Mailbox) error {
		const tag = 7
		if m.Rank() == 0 {
			return msg.Send(ctx, m, 1, tag, []float64{1.5, 2.5})
		}
		dst := make([]float64, 2)
		_, err := msg.Recv(ctx, m, 0, tag, dst)
		fmt.Println(dst)
		return err
	})
	// Output: [1.5 2.5]
}

func ExampleRecv() {
	onRanks(2, func(ctx context.Context, m *msg.Mailbox) error {
		if m.Rank() == 1 {
			return msg.Send(ctx, m, 0, 42, []int32{1, 2, 3})
		}
		dst := make([]int32, 100)
		status, err := msg.Recv(ctx, m, msg.AnySource, msg.AnyTag, dst)
		fmt.Printf("%+v %v\n", status, dst[:status.Len])
		return err
	})
	// Output: {Source:1 Tag:42 Len:3} [1 2 3]
}

func ExampleRecvNew() {
	onRanks(2, func(ctx context.Context, m *msg.Mailbox) error {
		if m.Rank() == 1 {
			return msg.Send(ctx, m, 0, 0, []byte("of any length"))
		}
		text, _, err := msg.RecvNew[byte](ctx, m, 1, 0)
		fmt.Println(string(text))
		return err
	})
	// Output: of any length
}

// Each rank passes a long slice to the next. With Send and then Recv, all would wait in Send.
func ExampleSendRecv() {
	onRanks(3, func(ctx context.Context, m *msg.Mailbox) error {
		next, previous := (m.Rank()+1)%m.Size(), (m.Rank()+m.Size()-1)%m.Size()
		src, dst := make([]int, 1<<18), make([]int, 1<<18)
		src[0] = 100 + m.Rank()
		_, err := msg.SendRecv(ctx, m, next, src, previous, dst, 0)
		if m.Rank() == 0 {
			fmt.Println(dst[0])
		}
		return err
	})
	// Output: 102
}

func ExampleSendNB() {
	onRanks(1, func(ctx context.Context, m *msg.Mailbox) error {
		sent := msg.SendNB(m, 0, 0, make([]byte, 1<<20))
		got, _, err := msg.RecvNew[byte](ctx, m, 0, 0)
		fmt.Println(len(got))
		return errors.Join(err, sent.Wait(ctx))
	})
	// Output: 1048576
}

func ExampleRecvNB() {
	onRanks(2, func(ctx context.Context, m *msg.Mailbox) error {
		if m.Rank() == 1 {
			return msg.Send(ctx, m, 0, 2, []int{20})
		}
		var first, second [1]int
		requests := []*msg.Request{msg.RecvNB(m, msg.AnySource, 1, first[:]), msg.RecvNB(m, 1, 2, second[:])}
		i, err := gex.WaitAny(ctx, requests[0].Event(), requests[1].Event())
		if err != nil {
			return err
		}
		status, err := requests[i].Wait(ctx)
		fmt.Println("tag", status.Tag, "brought", second)

		_, done, _ := requests[0].Test()
		fmt.Println("the other is done:", done, "and cancelled:", requests[0].Cancel())
		return err
	})
	// Output:
	// tag 2 brought [20]
	// the other is done: false and cancelled: true
}

func ExampleProbe() {
	onRanks(2, func(ctx context.Context, m *msg.Mailbox) error {
		if m.Rank() == 1 {
			return msg.Send(ctx, m, 0, 9, []uint16{4, 5, 6})
		}
		status, err := msg.Probe(ctx, m, msg.AnySource, msg.AnyTag)
		if err != nil {
			return err
		}
		dst := make([]uint16, status.Len)
		_, err = msg.Recv(ctx, m, status.Source, status.Tag, dst)
		fmt.Println(dst)
		return err
	})
	// Output: [4 5 6]
}

func ExampleTryProbe() {
	onRanks(1, func(_ context.Context, m *msg.Mailbox) error {
		_, found, err := msg.TryProbe(m, msg.AnySource, msg.AnyTag)
		fmt.Println(found)
		return err
	})
	// Output: false
}
