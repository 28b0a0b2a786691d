package scheduler

import "math"

// Each consideration scores a node from 0 to 1, and counts this many times.
const (
	taintWeight        = 3
	nodeAffinityWeight = 2
	spreadWeight       = 2
	podAffinityWeight  = 2
	deviceWeight       = 2
	usageWeight        = 1
	balanceWeight      = 1
	imageWeight        = 1
)

// candidate is a node that fits, with the measures that only mean something next to other nodes'.
type candidate struct {
	node                                       *node
	liking, dislike, crowding, company, choice float64
}

// span is the range of one measure over the candidates.
type span struct{ low, high float64 }

func emptySpan() span { return span{math.MaxFloat64, -math.MaxFloat64} }

func (r *span) include(value float64) {
	if value < r.low {
		r.low = value
	}
	if value > r.high {
		r.high = value
	}
}

// best returns the candidate that suits c most. Of equals it takes the first, which differs from
// one search to the next.
func (s *scheduler) best(c *class, candidates []candidate) *node {
	if len(candidates) == 1 {
		return candidates[0].node
	}
	c.crowding(candidates)
	liking, dislike, crowding, company, choice := emptySpan(), emptySpan(), emptySpan(), emptySpan(), emptySpan()
	for i := range candidates {
		candidate := &candidates[i]
		verdict := c.placement.verdict(candidate.node)
		candidate.liking, candidate.dislike = float64(verdict.liking), float64(verdict.dislike)
		candidate.company = c.affinityScore(candidate.node)
		if c.devices != nil {
			candidate.choice = s.devicesOn(c, candidate.node).choiceScore()
			choice.include(candidate.choice)
		}
		liking.include(candidate.liking)
		dislike.include(candidate.dislike)
		company.include(candidate.company)
		if candidate.crowding >= 0 {
			crowding.include(candidate.crowding)
		}
	}
	var best *node
	highest := -math.MaxFloat64
	for i := range candidates {
		candidate := &candidates[i]
		score := s.resourceScore(c, candidate.node)
		if liking.high > 0 {
			score += nodeAffinityWeight * candidate.liking / liking.high
		}
		if dislike.high > 0 {
			score -= taintWeight * candidate.dislike / dislike.high
		}
		if company.high > company.low {
			score += podAffinityWeight * (candidate.company - company.low) / (company.high - company.low)
		}
		if choice.high > choice.low {
			score += deviceWeight * (candidate.choice - choice.low) / (choice.high - choice.low)
		}
		if candidate.crowding < 0 {
			score -= spreadWeight
		} else if crowding.high > 0 {
			score -= spreadWeight * (candidate.crowding - crowding.low) / crowding.high
		}
		if candidate.node.images != nil {
			score += imageWeight * s.imageScore(c, candidate.node)
		}
		if score > highest {
			best, highest = candidate.node, score
		}
	}
	return best
}

// resourceScore favours the emptiest node, and one whose CPU and memory the pod would bring closer
// to being equally used. When packing, it favours the fullest.
func (s *scheduler) resourceScore(c *class, n *node) float64 {
	perCPU, perByte := 1/float64(max(n.allocatable.cpu, 1)), 1/float64(max(n.allocatable.memory, 1))
	usage := (share(n.used.rankedCPU+c.needs.rankedCPU, perCPU) + share(n.used.rankedMemory+c.needs.rankedMemory, perByte)) / 2
	if s.Pack {
		return usageWeight * usage
	}
	before := math.Abs(share(n.used.cpu, perCPU)-share(n.used.memory, perByte)) / 2
	after := math.Abs(share(n.used.cpu+c.needs.cpu, perCPU)-share(n.used.memory+c.needs.memory, perByte)) / 2
	return usageWeight*(1-usage) + balanceWeight*(1+before-after)/2
}

func share(amount int64, perUnit float64) float64 {
	if fraction := float64(amount) * perUnit; fraction < 1 {
		return fraction
	}
	return 1
}

// imageScore favours a node that has the pod's images. An image that few nodes have counts for
// little, or its pods would all gather on them.
func (s *scheduler) imageScore(c *class, n *node) float64 {
	const negligible, large = 23 << 20, 1000 << 20
	var bytes float64
	for _, image := range c.images {
		if size := n.images[image]; size > 0 {
			bytes += float64(size) * float64(s.imageNodes[image]) / float64(len(s.nodes))
		}
	}
	return min(max(bytes-negligible, 0)/(float64(len(c.images))*large-negligible), 1)
}
