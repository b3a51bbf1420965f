package launcher

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gogex/gogex/cmd/gexrun/internal/proto"
	"github.com/gogex/gogex/cmd/gexrun/internal/status"
	"github.com/gogex/gogex/internal/bootstrap"
	"github.com/gogex/gogex/internal/diag/survey"
)

// timeoutAnswerTime is how long -timeout's report may put off the end of the job.
const timeoutAnswerTime = time.Second

// surveys is the launcher's questions to the ranks. The job's goroutine owns it.
type surveys struct {
	tasks chan func() // for that goroutine to run
	asked uint64
	open  map[*survey.Gathering]func(*survey.Gathering)
}

func newSurveys() surveys {
	return surveys{tasks: make(chan func(), 16), open: map[*survey.Gathering]func(*survey.Gathering){}}
}

// survey asks every rank what it is doing, and calls done once all have answered or limit has passed.
func (j *job) survey(stacks bool, limit time.Duration, done func(*survey.Gathering)) {
	j.surveys.asked++
	g := &survey.Gathering{Question: j.surveys.asked}
	j.surveys.open[g] = done
	if g.SetPresences(j.server.Presences(0)); g.Complete() {
		j.endSurvey(g)
		return
	}
	j.server.Announce(bootstrap.Survey, survey.Question(g.Question, stacks))
	time.AfterFunc(limit, func() { j.surveys.tasks <- func() { j.endSurvey(g) } })
}

func (j *job) onAnswer(rank int, note []byte) {
	for g := range j.surveys.open {
		if g.Add(rank, note); g.Complete() {
			j.endSurvey(g)
		}
	}
}

func (j *job) endSurvey(g *survey.Gathering) {
	if done := j.surveys.open[g]; done != nil {
		delete(j.surveys.open, g)
		g.SetPresences(j.server.Presences(0)) // a rank that has exited meanwhile is not merely silent
		done(g)
	}
}

// onTimeout prints what the ranks are doing, if they are still running, and then ends them.
func (j *job) onTimeout() {
	j.hurried = true
	j.settle(proto.ExitTimeout, fmt.Sprintf("timeout: the job is still running after %v", j.timeout))
	if j.phase != running || j.live == 0 {
		j.terminate(unix.SIGTERM, termGrace)
		j.cutGrace()
		return
	}
	j.survey(false, timeoutAnswerTime, func(g *survey.Gathering) {
		j.sinks[proto.Stderr].add(gexrun, []byte(g.Report(survey.Long)))
		j.terminate(unix.SIGTERM, termGrace)
	})
}

// serveStatus answers gexrun status until stop is called. The job runs without it if it must.
func (j *job) serveStatus() (stop func()) {
	const maxCommand = 200 // bytes of it in the title
	began := time.Now()
	title := func() string {
		return fmt.Sprintf("job %d: -n %d, running for %v: %.*s\n",
			os.Getpid(), j.ranks, time.Since(began).Round(time.Second), maxCommand, quote(j.commandLine...))
	}
	stop, err := status.Serve(title, func(stacks bool) string {
		gathered := make(chan *survey.Gathering, 1)
		j.surveys.tasks <- func() { j.survey(stacks, survey.AnswerTime, func(g *survey.Gathering) { gathered <- g }) }
		g := <-gathered
		if stacks {
			return g.Report(survey.Long) + g.Stacks()
		}
		return g.Report(survey.Long)
	})
	if err != nil {
		j.say("warning: gexrun status will not find this job: %v", err)
		return func() {}
	}
	return stop
}
