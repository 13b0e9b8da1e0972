package objects

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"golang.org/x/sync/errgroup"

	"github.com/loamfs/loam/internal/fault"
)

const parallelDeletions = 16

// Version is an object, an earlier content of one, or the marker that a bucket with versioning keeps of its deletion.
type Version struct {
	Name    string
	Size    int64
	Current bool
	id      string // empty where the store has no versions
}

// Purge deletes versions for good.
func Purge(ctx context.Context, store Store, versions []Version) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelDeletions)
	for _, version := range versions {
		group.Go(func() error { return store.DeleteVersion(ctx, version) })
	}
	return group.Wait()
}

func currentVersions(ctx context.Context, store Store, prefix string) (versions []Version, err error) {
	err = Walk(ctx, store, prefix, "", func(object Object) error {
		versions = append(versions, Version{Name: object.Name, Size: object.Size, Current: true})
		return nil
	})
	return versions, err
}

func (d directory) Versions(ctx context.Context, prefix string) ([]Version, error) {
	return currentVersions(ctx, d, prefix)
}

func (d directory) DeleteVersion(ctx context.Context, version Version) error {
	err := d.Delete(ctx, version.Name)
	if parent := path.Dir(version.Name); err == nil && strings.Contains(parent, "/") {
		_ = os.Remove(d.path(parent)) // With its last object.
	}
	return err
}

func (b *bucket) Versions(ctx context.Context, prefix string) (versions []Version, err error) {
	query := &s3.ListObjectVersionsInput{Bucket: &b.name, Prefix: aws.String(b.prefix + prefix)}
	add := func(key, id *string, size *int64, current bool) {
		versions = append(versions, Version{strings.TrimPrefix(aws.ToString(key), b.prefix), aws.ToInt64(size), current, aws.ToString(id)})
	}
	for {
		var reply *s3.ListObjectVersionsOutput
		var failure error
		err := b.retry(ctx, prefix, func(try *attempt) error {
			reply, failure = b.client.ListObjectVersions(try, query)
			return failure
		})
		if status(failure) == http.StatusNotImplemented {
			return currentVersions(ctx, b, prefix)
		} else if err != nil {
			return nil, needing("s3:ListBucketVersions", err)
		}
		for _, each := range reply.Versions {
			add(each.Key, each.VersionId, each.Size, aws.ToBool(each.IsLatest))
		}
		for _, each := range reply.DeleteMarkers {
			add(each.Key, each.VersionId, nil, false)
		}
		if !aws.ToBool(reply.IsTruncated) {
			return versions, nil
		}
		next := [...]string{aws.ToString(reply.NextKeyMarker), aws.ToString(reply.NextVersionIdMarker)}
		if next[0] == "" || next == [...]string{aws.ToString(query.KeyMarker), aws.ToString(query.VersionIdMarker)} {
			return nil, fault.Other.Errorf("the listing of %s does not advance", b.URL(prefix))
		}
		query.KeyMarker, query.VersionIdMarker = reply.NextKeyMarker, reply.NextVersionIdMarker
	}
}

func (b *bucket) DeleteVersion(ctx context.Context, version Version) error {
	err := b.on(ctx, version.Name, func(try *attempt, key *string) error {
		request := &s3.DeleteObjectInput{Bucket: &b.name, Key: key}
		if version.id != "" {
			request.VersionId = &version.id
		}
		if _, err := b.client.DeleteObject(try, request); code(err) != "NoSuchVersion" {
			return err
		}
		return nil
	})
	if errors.Is(err, ErrMissing) {
		return nil
	}
	return needing("s3:DeleteObject and s3:DeleteObjectVersion", err)
}

// needing names the permission that a refused request takes.
func needing(permission string, err error) error {
	if errors.Is(err, fault.Refused) {
		return fault.Refused.Errorf("%v; this takes %s", err, permission)
	}
	return err
}
