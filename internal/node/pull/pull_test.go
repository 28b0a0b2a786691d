package pull

import (
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func TestAPullWithCredentialsGuardsOnlyImagesThatWerePulled(t *testing.T) {
	p := &Puller{Dir: t.TempDir()}
	if err := p.note(private("registry.example/app")); err != nil {
		t.Fatal(err)
	}
	for _, imported := range []bool{false, true} {
		image := &runtimeapi.Image{Id: "sha256:1", RepoTags: []string{"registry.example/app:1"}, Pinned: imported}
		if got := p.mayUse(image, nil); got != imported {
			t.Errorf("imported is %v, and a pod without credentials may use it: %v", imported, got)
		}
	}
}
