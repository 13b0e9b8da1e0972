package objects

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/loamfs/loam/internal/fault"
)

// maxKey is the longest key that S3 has.
const maxKey = 1024

// ErrChanged says that the version of an object that was asked for is gone.
const ErrChanged outcome = "the object was replaced or deleted"

// Foreign is a prefix that others write, with keys of any form. It is safe for concurrent use.
type Foreign struct{ bucket *bucket }

// Item is a version of an object, or if its key ends in a slash, the keys that start so. Keys are relative to the prefix.
type Item struct {
	Key, ETag string
	Size      int64
	Modified  time.Time
}

// Query asks for the keys that start with Prefix, each cut after its next slash.
type Query struct {
	Prefix, After string
	// Token continues an earlier query.
	Token string
	Limit int
}

// OpenForeign returns the prefix at s3://BUCKET/PREFIX. It makes no request.
func OpenForeign(ctx context.Context, source string, login Login) (*Foreign, error) {
	options, err := login.options(ctx)
	if err != nil {
		return nil, err
	}
	store, err := OpenS3(ctx, source, options)
	if err != nil {
		return nil, err
	}
	b := store.(*bucket)
	if login.Anonymous {
		b.credentials = aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) { return aws.Credentials{}, nil })
	}
	return &Foreign{b}, nil
}

// List returns a page in the order of its keys, and unless it is the last, the next one's token.
// Only the last can be empty. A prefix with no keys at all does not exist, unless it is a whole bucket.
func (f *Foreign) List(ctx context.Context, query Query) (page []Item, token string, err error) {
	page, token, err = f.list(ctx, query)
	if err == nil && len(page) == 0 && query == (Query{Limit: query.Limit}) && f.bucket.prefix != "" {
		err = fault.NotFound.Errorf("%s has no objects: check the prefix", f.bucket.URL(""))
	}
	return page, token, err
}

func (f *Foreign) list(ctx context.Context, query Query) (page []Item, token string, err error) {
	b := f.bucket
	if len(b.prefix+query.Prefix) > maxKey {
		return nil, "", nil
	}
	// XML cannot carry every character of a key, so they come escaped.
	input := &s3.ListObjectsV2Input{Bucket: &b.name, Prefix: aws.String(b.prefix + query.Prefix), Delimiter: aws.String("/"),
		MaxKeys: aws.Int32(int32(query.Limit)), EncodingType: types.EncodingTypeUrl}
	if query.After != "" {
		input.StartAfter = aws.String(b.prefix + query.After)
	}
	for token = query.Token; ; {
		if token != "" {
			input.ContinuationToken, input.StartAfter = aws.String(token), nil
		}
		var reply *s3.ListObjectsV2Output
		err := b.retry(ctx, query.Prefix, func(try *attempt) (err error) {
			reply, err = b.client.ListObjectsV2(try, input)
			return err
		})
		if err == nil {
			page, err = f.items(reply, query)
		}
		if err != nil || !aws.ToBool(reply.IsTruncated) {
			return page, "", err
		}
		next := aws.ToString(reply.NextContinuationToken)
		if next == "" || next == token {
			return nil, "", fault.Other.Errorf("the listing of %s does not advance", b.URL(query.Prefix))
		}
		if token = next; len(page) > 0 {
			return page, token, nil
		}
	}
}

func (f *Foreign) items(reply *s3.ListObjectsV2Output, query Query) (page []Item, err error) {
	if reply.Name == nil && reply.IsTruncated == nil { // The SDK takes any reply of status 200 for an empty listing.
		return nil, fault.Other.Errorf("the reply for %s is not a listing: check AWS_ENDPOINT_URL", f.bucket.URL(query.Prefix))
	}
	for _, object := range reply.Contents {
		page = append(page, Item{aws.ToString(object.Key), aws.ToString(object.ETag), max(aws.ToInt64(object.Size), 0), aws.ToTime(object.LastModified)})
	}
	for _, common := range reply.CommonPrefixes {
		page = append(page, Item{Key: aws.ToString(common.Prefix)})
	}
	for i, item := range page {
		key := item.Key
		if reply.EncodingType == types.EncodingTypeUrl {
			key, err = url.QueryUnescape(key)
		}
		if err != nil || len(key) > maxKey || !strings.HasPrefix(key, f.bucket.prefix+query.Prefix) {
			return nil, fault.Other.Errorf("the listing of %s has the foreign key %.200q", f.bucket.URL(query.Prefix), item.Key)
		}
		if key = key[len(f.bucket.prefix):]; strings.HasSuffix(key, "/") {
			item = Item{} // Some stores list a directory's marker as an object.
		}
		item.Key = key
		page[i] = item
	}
	slices.SortFunc(page, func(a, b Item) int { return strings.Compare(a.Key, b.Key) })
	// Asked to start after a directory, some stores name it again.
	page = slices.DeleteFunc(page, func(item Item) bool { return query.After != "" && item.Key <= query.After })
	return slices.CompactFunc(page, func(a, b Item) bool { return a.Key == b.Key }), nil
}

// Read fills out with bytes of exactly this version, which must have that many, or fails with ErrChanged.
func (f *Foreign) Read(ctx context.Context, version Item, offset int64, out []byte) error {
	b := f.bucket
	if version.ETag == "" {
		return fault.Other.Errorf("%s is listed without an ETag, so its versions cannot be told apart", b.URL(version.Key))
	}
	input := &s3.GetObjectInput{Bucket: &b.name, Key: aws.String(b.prefix + version.Key), IfMatch: &version.ETag}
	if int64(len(out)) < version.Size {
		input.Range = aws.String(fmt.Sprintf("bytes=%d-%d", offset, offset+int64(len(out))-1))
	}
	changed := false
	err := b.retry(ctx, version.Key, func(try *attempt) error {
		reply, err := b.client.GetObject(try, input)
		if changed = isMissing(err) || status(err) == http.StatusPreconditionFailed || status(err) == http.StatusRequestedRangeNotSatisfiable; changed {
			return nil
		} else if err != nil {
			return err
		}
		defer reply.Body.Close()
		// Not every store heeds If-Match.
		if changed = strings.Trim(aws.ToString(reply.ETag), `"`) != strings.Trim(version.ETag, `"`); changed {
			return nil
		}
		if length := reply.ContentLength; length != nil && *length != int64(len(out)) ||
			input.Range != nil && !strings.HasPrefix(aws.ToString(reply.ContentRange), fmt.Sprintf("bytes %d-", offset)) {
			return fault.Other.Errorf("the store sent other bytes than were asked for")
		}
		_, err = io.ReadFull(try.receiving(reply.Body), out)
		return err
	})
	if changed {
		return fmt.Errorf("%s: %w", b.URL(version.Key), ErrChanged)
	}
	return err
}
