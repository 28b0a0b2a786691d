package api_test

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/proa-project/proa/internal/api"
	"github.com/proa-project/proa/internal/store"
)

func namesIn(list *api.List) (names string) {
	for _, item := range list.Items {
		names += item.Object.GetName()
	}
	return names
}

func TestThePagesOfAListShowOneMomentUntilItExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newConfigMaps(t)
		for _, name := range []string{"a", "b", "c", "d", "e"} {
			c.add(name)
		}
		page := func(token string) (*api.List, error) {
			return c.api.List(t.Context(), c.request("", ""), metav1.ListOptions{Limit: 2, Continue: token})
		}
		first := must(page(""))(t)
		c.add("bb")
		time.Sleep(store.HistoryAge)
		second := must(page(first.Meta.Continue))(t)
		got := fmt.Sprint(namesIn(first), *first.Meta.RemainingItemCount, namesIn(second), *second.Meta.RemainingItemCount)
		if got != "ab3cd1" || first.Meta.ResourceVersion != second.Meta.ResourceVersion {
			t.Errorf("got %s at %s and %s", got, first.Meta.ResourceVersion, second.Meta.ResourceVersion)
		}

		time.Sleep(time.Second)
		_, err := page(first.Meta.Continue)
		wantReason(t, err, metav1.StatusReasonExpired)
		expired, _ := errors.AsType[*apierrors.StatusError](err)
		if rest := namesIn(must(page(expired.ErrStatus.Continue))(t)); rest != "bbc" {
			t.Errorf("the list went on with %s", rest)
		}
	})
}

func TestAWatchShowsObjectsEnteringAndLeavingItsSelector(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newConfigMaps(t)
		from := c.add("a").ResourceVersion
		for _, labels := range []string{`{"on":"yes"}`, `{"more":"too"}`, `{"on":null}`} {
			must(c.Patch(t.Context(), named("a"), "", types.MergePatchType, []byte(`{"metadata":{"labels":`+labels+`}}`)))(t)
		}
		w := must(c.api.Watch(t.Context(), c.request("", ""), metav1.ListOptions{ResourceVersion: from, LabelSelector: "on", AllowWatchBookmarks: true}))(t)
		defer w.Stop()
		var got string
		for _, e := range append(must(w.Next(t.Context()))(t), must(w.Next(t.Context()))(t)...) {
			got += fmt.Sprint(e.Type, e.Object.GetLabels(), " ")
		}
		if want := "ADDEDmap[on:yes] MODIFIEDmap[more:too on:yes] DELETEDmap[more:too on:yes] BOOKMARKmap[] "; got != want {
			t.Errorf("got %s\nwant %s", got, want)
		}
	})
}

func TestAReadFromTheFutureTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newConfigMaps(t)
		c.add("a")
		_, err := c.api.Get(t.Context(), c.request("a", ""), "999999999")
		if !apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge) {
			t.Errorf("got %v", err)
		}
	})
}
