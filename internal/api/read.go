package api

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

// Get returns an object or its scale, no older than resourceVersion if that is given.
func (a *API) Get(ctx context.Context, req *Request, resourceVersion string) (Item, error) {
	if _, err := a.reach(ctx, resourceVersion); err != nil {
		return Item{}, err
	}
	_, item, err := a.current(ctx, req)
	if err != nil || req.Subresource != "scale" {
		return item, err
	}
	scale, err := scaleOf(req.Kind, item.Object)
	return Item{Object: scale}, err
}

// current returns the object that a request names, as stored and as served.
func (a *API) current(ctx context.Context, req *Request) (*store.Record, Item, error) {
	record := a.store.Get(req.Kind.StoredAs(), req.Key)
	if record == nil {
		return nil, Item{}, apierrors.NewNotFound(req.resource(), req.Key.Name)
	}
	item, err := itemOf(ctx, req.Kind, record)
	return record, item, err
}

// CatchUp lets a write be judged against all that any server has acknowledged.
func (a *API) CatchUp(ctx context.Context) error { return statusOf(a.store.CatchUp(ctx)) }

// reach waits until this server can answer at a resourceVersion, and returns it as a number.
// "" asks for the latest and "0" for any.
func (a *API) reach(ctx context.Context, resourceVersion string) (int64, error) {
	if resourceVersion == "" {
		return 0, a.CatchUp(ctx)
	}
	revision, err := parseRevision(resourceVersion)
	if err != nil || revision <= a.store.Revision() {
		return revision, err
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	if a.store.WaitFor(ctx, revision) == nil {
		return revision, nil
	}
	tooLarge := apierrors.NewTimeoutError(fmt.Sprintf("Too large resource version: %d, current: %d", revision, a.store.Revision()), 1)
	tooLarge.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: metav1.CauseTypeResourceVersionTooLarge, Message: "Too large resource version"}}
	return 0, tooLarge
}

func parseRevision(resourceVersion string) (int64, error) {
	revision, err := strconv.ParseUint(resourceVersion, 10, 63)
	if err != nil {
		invalid := field.Invalid(field.NewPath("resourceVersion"), resourceVersion, err.Error())
		return 0, apierrors.NewBadRequest("invalid resource version: " + invalid.Error())
	}
	return int64(revision), nil
}

// List is one page of a collection.
type List struct {
	Meta  metav1.ListMeta
	Items []Item
}

// bookmark is what a continue token holds.
type bookmark struct {
	Revision  int64      `json:"rv"` // 0 goes on at the latest
	After     object.Key `json:"after"`
	Began     int64      `json:"began"`
	Remaining int64      `json:"remaining,omitempty"` // saves counting them again for each page
}

func (b bookmark) token() string {
	data, _ := json.Marshal(b) // numbers and strings cannot fail
	return base64.RawURLEncoding.EncodeToString(data)
}

// List returns a page of the objects that the options select. All the pages of one list show the
// same moment, for as long as [store.HistoryAge].
func (a *API) List(ctx context.Context, req *Request, options metav1.ListOptions) (*List, error) {
	q, err := queryOf(ctx, req, &options)
	if err != nil {
		return nil, err
	}
	snapshot, mark, err := a.snapshotFor(ctx, req, &options)
	if err != nil {
		return nil, err
	}
	if options.ResourceVersion == "0" && options.Continue == "" {
		options.Limit = 0 // as upstream, whose cache answers these whole
	}

	counted := options.LabelSelector == "" && options.FieldSelector == ""
	list := &List{Meta: metav1.ListMeta{ResourceVersion: strconv.FormatInt(snapshot.Revision, 10)}}
	var page []*store.Record
	var beyond int64
	for record := range snapshot.Select(q, mark.After) {
		if options.Limit > 0 && int64(len(page)) == options.Limit {
			if beyond++; counted && mark.Remaining == 0 {
				continue
			}
			beyond = max(mark.Remaining-options.Limit, 1)
			break
		}
		page = append(page, record)
	}
	if list.Items, err = itemsOf(ctx, req.Kind, page); err != nil {
		return nil, err
	}
	if beyond > 0 {
		snapshot.Keep()
		mark.Revision, mark.After = snapshot.Revision, object.KeyOf(list.Items[len(list.Items)-1].Object)
		if counted {
			mark.Remaining, list.Meta.RemainingItemCount = beyond, &beyond
		}
		list.Meta.Continue = mark.token()
	}
	return list, nil
}

// snapshotFor returns the moment that a list is to show, and where in it to begin.
func (a *API) snapshotFor(ctx context.Context, req *Request, options *metav1.ListOptions) (store.Snapshot, bookmark, error) {
	if options.Continue != "" {
		return a.resume(ctx, req, options)
	}
	mark := bookmark{Began: time.Now().Unix()}
	revision, err := a.reach(ctx, options.ResourceVersion)
	if err != nil {
		return store.Snapshot{}, mark, err
	}
	exact := options.ResourceVersionMatch == metav1.ResourceVersionMatchExact ||
		options.ResourceVersionMatch == "" && options.Limit > 0 && revision > 0
	if !exact {
		return a.store.Snapshot(req.Kind.StoredAs()), mark, nil
	}
	snapshot, err := a.store.At(req.Kind.StoredAs(), revision)
	if errors.Is(err, store.ErrCompacted) {
		err = apierrors.NewResourceExpired("The resourceVersion for the provided list is too old.")
	}
	return snapshot, mark, err
}

func (a *API) resume(ctx context.Context, req *Request, options *metav1.ListOptions) (snapshot store.Snapshot, mark bookmark, err error) {
	if options.ResourceVersion != "" && options.ResourceVersion != "0" {
		return snapshot, mark, apierrors.NewBadRequest("specifying resource version is not allowed when using continue")
	}
	data, err := base64.RawURLEncoding.DecodeString(options.Continue)
	if err == nil {
		err = json.Unmarshal(data, &mark)
	}
	if err != nil {
		return snapshot, mark, apierrors.NewBadRequest(fmt.Sprintf("invalid continue token: continue key is not valid: %v", err))
	}
	if mark.Revision <= 0 {
		mark.Began = time.Now().Unix()
		return a.store.Snapshot(req.Kind.StoredAs()), mark, nil
	}
	if _, err := a.reach(ctx, strconv.FormatInt(mark.Revision, 10)); err != nil {
		return snapshot, mark, err
	}
	if time.Since(time.Unix(mark.Began, 0)) <= store.HistoryAge {
		if snapshot, err = a.store.At(req.Kind.StoredAs(), mark.Revision); err == nil {
			return snapshot, mark, nil
		}
	}
	// The rest of the list must show by its revision that it is of another moment.
	if a.store.Revision() == mark.Revision {
		if err := a.store.Advance(ctx); err != nil {
			return snapshot, mark, statusOf(err)
		}
	}
	expired := apierrors.NewResourceExpired("The provided continue parameter is too old to display a consistent list result. " +
		"You can start a new list without the continue parameter, or use the continue token in this response to retrieve " +
		"the remainder of the results. Continuing with the provided token results in an inconsistent list - objects that " +
		"were created, modified, or deleted between the time the first chunk was returned and now may show up in the list.")
	expired.ErrStatus.Continue = bookmark{After: mark.After}.token()
	return snapshot, mark, expired
}
