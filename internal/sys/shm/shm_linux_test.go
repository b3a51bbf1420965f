//go:build !gex_portable

package shm

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gogex/gogex/internal/sys/machine"
	"github.com/gogex/gogex/internal/sys/raw"
)

func committed(fd int) int {
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil {
		return 0
	}
	return int(stat.Blocks) * 512
}

func isOpen(fd int) bool {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	return err == nil
}

// filesNamed returns this process's descriptors for regions of that name.
func filesNamed(name string) (fds []int) {
	for _, path := range must(filepath.Glob("/proc/self/fd/*")) {
		if target, _ := os.Readlink(path); strings.HasPrefix(target, "/memfd:"+name+" ") {
			fds = append(fds, must(strconv.Atoi(filepath.Base(path))))
		}
	}
	return fds
}

func procSelf(file string) string { return string(must(os.ReadFile("/proc/self/" + file))) }

// bytesAfter returns the figure, given in kB, that follows key in a file of /proc.
func bytesAfter(text, key string) int {
	_, rest, _ := strings.Cut(text, key)
	return must(strconv.Atoi(strings.Fields(rest)[0])) << 10
}

// smapsAt returns /proc/self/smaps from the mapping that holds an address.
func smapsAt(address unsafe.Pointer) string {
	text := procSelf("smaps")
	for line := range strings.Lines(text) {
		var start, end uintptr
		if _, err := fmt.Sscanf(line, "%x-%x", &start, &end); err == nil && start <= uintptr(address) && uintptr(address) < end {
			break
		}
		text = text[len(line):]
	}
	return text
}

func hasHugePages() bool { return unix.Access("/sys/kernel/mm/transparent_hugepage", unix.F_OK) == nil }

func refusesHugePages(r *Region) bool {
	_, flags, _ := strings.Cut(smapsAt(r.Base()), "VmFlags:")
	flags, _, _ = strings.Cut(flags, "\n")
	return slices.Contains(strings.Fields(flags), "nh")
}

func plenty() (int64, string) { return 1 << 40, "nothing" }

func mapped(base unsafe.Pointer) bool {
	return unix.Msync(unsafe.Slice((*byte)(base), 1), unix.MS_ASYNC) == nil
}

func TestMain(m *testing.M) {
	switch os.Getenv("GOGEX_TEST_ROLE") {
	case "":
		os.Exit(m.Run())
	case "peer": // adds one to each byte of the region at descriptor 3
		data := bytesOf(must(Map(3, must(strconv.Atoi(os.Args[1])))))
		for i := range data {
			data[i]++
		}
	case "limited": // closes a region larger than the private memory that it may have
		r := must(CreateSparse("limited", 1<<42))
		if err := unix.Setrlimit(unix.RLIMIT_DATA, &unix.Rlimit{Cur: 1 << 41, Max: 1 << 41}); err != nil {
			panic(err)
		}
		r.Close()
		bytesOf(r)[1<<41] = 1
		fmt.Print(strings.Contains(procSelf("maps"), "memfd:limited"))
	}
}

func child(t *testing.T, role string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Env = append(os.Environ(), "GOGEX_TEST_ROLE="+role, "GORACE=atexit_sleep_ms=0")
	return cmd
}

func TestAnotherProcessSharesARegion(t *testing.T) {
	for _, size := range []int{0, 1, 4097, minStep, 2*minStep + 4099} {
		r := must(Create(strings.Repeat("long name", 40), size))
		if r.Base() == nil || r.Len() != size || committed(r.FD()) < size {
			t.Fatalf("size %d: %d bytes at %p, %d committed", size, r.Len(), r.Base(), committed(r.FD()))
		}
		data := bytesOf(r)
		for i := range data {
			data[i] += byte(i % 251)
		}
		file := os.NewFile(uintptr(must(unix.Dup(r.FD()))), "region")
		cmd := child(t, "peer", strconv.Itoa(size))
		cmd.ExtraFiles = []*os.File{file}
		if out, err := cmd.CombinedOutput(); errors.Join(err, file.Close()) != nil {
			t.Fatalf("size %d: %v\n%s", size, err, out)
		}
		for i, b := range data {
			if b != byte(i%251)+1 {
				t.Fatalf("size %d: byte %d is %d", size, i, b)
			}
		}
		r.Close()
	}
}

func TestSparseRegionTakesOnlyWhatIsTouched(t *testing.T) {
	r := must(CreateSparse("sparse", 1<<36))
	defer r.Close()
	peer := must(Map(must(unix.Dup(r.FD())), r.Len()))
	bytesOf(r)[1<<35], bytesOf(peer)[1<<34] = 1, 1
	if got := committed(r.FD()); got != 2*pageSize {
		t.Errorf("%d bytes committed after two stores", got)
	}
	// Few hosts give huge pages unasked, so the advice is checked too.
	open := refusesHugePages(r) && refusesHugePages(peer)
	if peer.Close(); hasHugePages() && (!open || !refusesHugePages(peer)) {
		t.Errorf("a store could take a huge page: while open %t, after Close %t", !open, !refusesHugePages(peer))
	}
}

func TestLargeRegionsGetHugePages(t *testing.T) {
	huge := hugePages().Size
	size := max(huge, 4*minStep)
	r := must(create("huge", size+1, plenty))
	defer r.Close()
	peer := must(Map(must(unix.Dup(r.FD())), size+1))
	defer peer.Close()
	var got [2]int
	for i, view := range []*Region{r, peer} {
		if uintptr(view.Base())%uintptr(huge) != 0 {
			t.Errorf("mapped at %p", view.Base())
		}
		clear(bytesOf(view))
		got[i] = bytesAfter(smapsAt(view.Base()), "ShmemPmdMapped:")
	}
	t.Logf("bytes in huge pages, for the owner and a peer: %v", got)
	// A kernel may have no huge pages to give. But if asking again brings them, Create should have got them.
	if got[0] == 0 && r.advise(0, size, unix.MADV_COLLAPSE) == nil {
		t.Error("the region has no huge pages, though the kernel gives them")
	}
}

// The kernel's own huge pages serve, as any size here is a multiple of theirs or is never reached.
func TestOtherHugePagesWasteNothing(t *testing.T) {
	own := hugePages
	defer func() { hugePages = own }()
	for _, huge := range []machine.HugePages{own(), {Size: 32 << 20}, {Size: 32 << 20, Unasked: true}, {Size: 512 << 20, Unasked: true}} {
		if own().Unasked && !huge.Unasked || huge.Size < own().Size {
			continue
		}
		hugePages = func() machine.HugePages { return huge }
		for _, size := range []int{1, minStep + 1, 33<<20 + 1} {
			r := must(create("other", size, plenty))
			if got := committed(r.FD()); got != raw.RoundUp(size, pageSize) || slices.Max(bytesOf(r)) != 0 {
				t.Errorf("%+v: a region of %d bytes takes %d, and its greatest is %d", huge, size, got, slices.Max(bytesOf(r)))
			}
			if size >= huge.Size && uintptr(r.Base())%uintptr(huge.Size) != 0 {
				t.Errorf("%+v: a region of %d bytes is at %p", huge, size, r.Base())
			}
			if size < huge.Size && hasHugePages() && refusesHugePages(r) != huge.Unasked {
				t.Errorf("%+v: a region of %d bytes refuses huge pages: %t", huge, size, !huge.Unasked)
			}
			r.Close()
		}
	}
}

func TestCommitTakesTheLastPage(t *testing.T) {
	r := must(CreateSparse("buffer", 2*pageSize))
	defer r.Close()
	if err := errors.Join(Commit(nil), Commit(bytesOf(r)[pageSize-1:pageSize+1])); err != nil || committed(r.FD()) != 2*pageSize {
		t.Errorf("two bytes on two pages have taken %d: %v", committed(r.FD()), err)
	}
}

func TestRivalsFailBeforeMemoryRunsOut(t *testing.T) {
	const budget, rivals = 128 << 20, 4
	// The budget stands for a small host. What is taken from it is the kernel's count for the real files.
	var exceeded atomic.Bool
	var admitted atomic.Int32
	var together sync.WaitGroup
	together.Add(rivals)
	memory := func() (int64, string) {
		left := int64(budget)
		for _, fd := range filesNamed("rival") {
			left -= int64(committed(fd))
		}
		if left < 0 {
			exceeded.Store(true)
		}
		if admitted.Add(1) <= rivals { // all pass the first check before any commits
			together.Done()
			together.Wait()
		}
		return left, "the budget"
	}
	var group sync.WaitGroup
	regions, errs := make([]*Region, rivals), make([]error, rivals)
	for i := range rivals {
		group.Go(func() { regions[i], errs[i] = create("rival", budget*6/10, memory) })
	}
	group.Wait()
	memory()
	if exceeded.Load() {
		t.Error("more was committed than there is")
	}
	for i, err := range errs {
		if err == nil {
			regions[i].Close()
		} else if !errors.Is(err, unix.ENOMEM) || !strings.Contains(err.Error(), "the budget") {
			t.Errorf("rival %d: %v", i, err)
		}
	}
	if fds := filesNamed("rival"); len(fds) > 0 || strings.Contains(procSelf("maps"), "memfd:rival") {
		t.Errorf("mappings or descriptors (%v) remain", fds)
	}
	must(create("rival", budget*6/10, memory)).Close() // alone, one fits
}

func TestMapChecksWhatItIsGiven(t *testing.T) {
	r := must(Create("good", 100))
	defer r.Close()
	if unix.Ftruncate(r.FD(), 0) == nil || unix.Ftruncate(r.FD(), 200) == nil {
		t.Error("a region's size can be changed")
	}
	unsealed := must(unix.MemfdCreate("unsealed", unix.MFD_ALLOW_SEALING))
	if err := unix.Ftruncate(unsealed, 100); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		fd, size int
		want     string
	}{
		{unsealed, 100, "not sealed"},
		{must(unix.Eventfd(0, 0)), 100, "not a memfd"},
		{must(unix.Dup(r.FD())), 101, "it has only 100"},
		{must(unix.Dup(r.FD())), -1, "must be from 0"},
	} {
		if _, err := Map(c.fd, c.size); err == nil || !strings.Contains(err.Error(), c.want) || isOpen(c.fd) {
			t.Errorf("got %v, want %q; still open: %v", err, c.want, isOpen(c.fd))
		}
	}
	fd := must(unix.Dup(r.FD()))
	peer := must(Map(fd, 100))
	defer peer.Close()
	if isOpen(fd) || peer.FD() != -1 {
		t.Errorf("Map kept its descriptor: FD is %d", peer.FD())
	}
}

func TestStoresMayRaceWithClose(t *testing.T) {
	for range 50 {
		r := must(Create("raced", 16*pageSize))
		peer := must(Map(must(unix.Dup(r.FD())), r.Len()))
		data := bytesOf(r)
		var group sync.WaitGroup
		group.Go(func() {
			for i := range data {
				data[i] = 1
			}
		})
		group.Go(r.Close)
		r.Close()
		group.Wait()
		data[0] = 2
		if bytesOf(peer)[0] == 2 || r.FD() != -1 {
			t.Fatal("a closed region is still shared")
		}
		peer.Close()
	}
	if len(filesNamed("raced")) > 0 || strings.Contains(procSelf("maps"), "memfd:raced") {
		t.Error("closed regions still hold their files")
	}
}

func TestCloseWithLittlePrivateMemory(t *testing.T) {
	if out, err := child(t, "limited").CombinedOutput(); err != nil || string(out) != "false" {
		t.Errorf("still mapped after Close: %s (%v)", out, err)
	}
}

func TestAddressesOutliveClose(t *testing.T) {
	held, dropped := must(Create("held", 1)), must(Create("dropped", 1))
	base := dropped.Base()
	held.Close()
	for range quarantineRegions {
		must(CreateSparse("filler", 0)).Close()
	}
	dropped.Close()
	*(*byte)(held.Base()), *(*byte)(base) = 7, 7
	for range 5 {
		runtime.GC()
		time.Sleep(5 * time.Millisecond) // for cleanups to run
	}
	if !mapped(base) || *(*byte)(base) != 7 {
		t.Error("a region was unmapped in quarantine")
	}
	if !mapped(held.Base()) || bytesOf(held)[0] != 7 {
		t.Error("a reachable region was unmapped")
	}
	runtime.KeepAlive(held)
}

func TestAddressSpaceStaysFlat(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // as in a program with a large heap, where collections are rare
	const regions, size = 100_000, 64 << 20
	before := bytesAfter(procSelf("status"), "VmSize:")
	var grown, maps []int
	for i := range regions {
		must(CreateSparse("churn", size)).Close()
		if i%5000 == 0 {
			grown = append(grown, bytesAfter(procSelf("status"), "VmSize:")-before)
			maps = append(maps, strings.Count(procSelf("maps"), "\n"))
		}
	}
	t.Logf("at most %d regions' worth of addresses and %d mappings", slices.Max(grown)/size, slices.Max(maps))
	if slices.Max(grown)/size > regions/5 || slices.Max(maps) > regions/5 {
		t.Errorf("addresses grew by %v bytes and mappings to %v", grown, maps)
	}
}
