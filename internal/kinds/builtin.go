package kinds

import (
	"slices"
	"sync"
)

// BuiltIn returns every kind that is served without being declared by a user. Callers share them.
var BuiltIn = sync.OnceValue(func() []*Kind {
	return slices.Concat(coreKinds(), groupKinds())
})
