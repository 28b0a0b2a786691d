package job

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// indexes is a set of completion indexes, as ranges that are in order and do not touch.
type indexes []span

type span struct{ first, last int }

// parseIndexes reads a list such as "1,3-5", which the API has validated, up to but not including limit.
func parseIndexes(text string, limit int) indexes {
	var set indexes
	for part := range strings.SplitSeq(text, ",") {
		from, to, _ := strings.Cut(part, "-")
		first, err := strconv.Atoi(from)
		last, _ := strconv.Atoi(cmp.Or(to, from))
		if err == nil && first < limit {
			set = append(set, span{first, min(last, limit-1)})
		}
	}
	return set.with(nil)
}

func (set indexes) with(more []int) indexes {
	all := slices.Clone(set)
	for _, index := range more {
		all = append(all, span{index, index})
	}
	slices.SortFunc(all, func(a, b span) int { return cmp.Compare(a.first, b.first) })
	var merged indexes
	for _, s := range all {
		if n := len(merged); n > 0 && s.first <= merged[n-1].last+1 {
			merged[n-1].last = max(merged[n-1].last, s.last)
		} else {
			merged = append(merged, s)
		}
	}
	return merged
}

// skip returns the first index from this one on that is not in the set.
func (set indexes) skip(index int) int {
	i, _ := slices.BinarySearchFunc(set, index, func(s span, index int) int { return cmp.Compare(s.last, index) })
	if i < len(set) && set[i].first <= index {
		return set[i].last + 1
	}
	return index
}

func (set indexes) has(index int) bool { return set.skip(index) != index }

func (set indexes) size() (n int) {
	for _, s := range set {
		n += s.last - s.first + 1
	}
	return n
}

// shared counts the indexes that are in both sets.
func (set indexes) shared(other indexes) int {
	return set.size() + other.size() - slices.Concat(set, other).with(nil).size()
}

func (set indexes) String() string {
	parts := make([]string, len(set))
	for i, s := range set {
		switch parts[i] = strconv.Itoa(s.first); s.last - s.first {
		case 0:
		case 1:
			parts[i] += "," + strconv.Itoa(s.last)
		default:
			parts[i] += "-" + strconv.Itoa(s.last)
		}
	}
	return strings.Join(parts, ",")
}
