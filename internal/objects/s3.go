package objects

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/logging"

	"github.com/loamfs/loam/internal/fault"
)

const idleConnections = 64

// S3Options overrides what the AWS_* variables and files say.
type S3Options struct {
	Endpoint             string
	AccessKey, SecretKey string
	// Patience replaces the constant.
	Patience time.Duration

	load []func(*config.LoadOptions) error
}

type bucket struct {
	client      *s3.Client
	credentials aws.CredentialsProvider
	name        string
	prefix      string // empty, or with a final slash
	patience    time.Duration
}

// OpenS3 returns the store at s3://BUCKET/PREFIX. It makes no request, so it succeeds in an outage.
func OpenS3(ctx context.Context, url string, options S3Options) (Store, error) {
	b := &bucket{patience: cmp.Or(options.Patience, Patience)}
	rest, isS3 := strings.CutPrefix(url, "s3://")
	b.name, b.prefix, _ = strings.Cut(strings.TrimRight(rest, "/"), "/")
	if named, _ := regexp.MatchString(`^[A-Za-z0-9][\w.-]*$`, b.name); !isS3 || !named || b.prefix != "" && checkName(b.prefix) != nil {
		return nil, fault.Usage.Errorf("%q is not a remote: write s3://BUCKET/PREFIX or file:///DIRECTORY", url)
	}
	if b.prefix != "" {
		b.prefix += "/"
	}
	settings, err := config.LoadDefaultConfig(ctx, append(options.load, config.WithLogger(logging.Nop{}),
		config.WithHTTPClient(awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
			t.MaxIdleConnsPerHost, t.WriteBufferSize = idleConnections, 64<<10
		})))...)
	if err != nil {
		return nil, fault.Usage.Errorf("the AWS settings cannot be read: %v", err)
	}
	if options.AccessKey != "" {
		settings.Credentials = aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: options.AccessKey, SecretAccessKey: options.SecretKey}, nil
		})
	}
	b.credentials = settings.Credentials
	b.client = s3.NewFromConfig(settings, func(o *s3.Options) {
		if options.Endpoint != "" {
			o.BaseEndpoint = &options.Endpoint
		}
		o.Region = cmp.Or(o.Region, "us-east-1")
		o.UsePathStyle = o.BaseEndpoint != nil
		// The SDK's retries cover neither a body that fails midway nor a race of conditional writes.
		o.Retryer, o.RetryMaxAttempts = aws.NopRetryer{}, 0
		// Other stores refuse the default checksums, and all that Loam stores is authenticated.
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		o.ContinueHeaderThresholdBytes = -1 // Asking leave to send a body costs a round trip.
	})
	return b, nil
}

func (b *bucket) URL(name string) string { return "s3://" + b.name + "/" + b.prefix + name }

// on retries a request about one object.
func (b *bucket) on(ctx context.Context, name string, request func(try *attempt, key *string) error) error {
	if err := checkName(name); err != nil {
		return err
	}
	return b.retry(ctx, name, func(try *attempt) error { return request(try, aws.String(b.prefix+name)) })
}

func (b *bucket) Create(ctx context.Context, name string, content []byte) error {
	return b.write(ctx, name, content, aws.String("*"))
}

func (b *bucket) Put(ctx context.Context, name string, content []byte) error {
	return b.write(ctx, name, content, nil)
}

func (b *bucket) write(ctx context.Context, name string, content []byte, ifNoneMatch *string) error {
	if err := checkSize(int64(len(content))); err != nil {
		return fmt.Errorf("%s: %w", b.URL(name), err)
	}
	return b.on(ctx, name, func(try *attempt, key *string) error {
		_, err := b.client.PutObject(try, &s3.PutObjectInput{
			Bucket: &b.name, Key: key, IfNoneMatch: ifNoneMatch, Body: try.sending(content),
		})
		if status(err) != http.StatusPreconditionFailed {
			return err
		}
		// The object may be from an earlier attempt, whose reply was lost.
		existing, err := b.get(try, key)
		if isMissing(err) || err == nil && !bytes.Equal(existing, content) {
			return ErrExists
		}
		return err
	})
}

func (b *bucket) Get(ctx context.Context, name string) (content []byte, err error) {
	err = b.on(ctx, name, func(try *attempt, key *string) error {
		content, err = b.get(try, key)
		return err
	})
	return content, err
}

func (b *bucket) get(try *attempt, key *string) ([]byte, error) {
	reply, err := b.client.GetObject(try, &s3.GetObjectInput{Bucket: &b.name, Key: key})
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	size := max(aws.ToInt64(reply.ContentLength), 0)
	if err := checkSize(size); err != nil {
		return nil, err
	}
	content := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	if size, err = content.ReadFrom(io.LimitReader(try.receiving(reply.Body), MaxSize+1)); err != nil {
		return nil, err
	}
	return content.Bytes(), checkSize(size)
}

func (b *bucket) Read(ctx context.Context, name string, offset int64, out []byte) (count int, err error) {
	err = b.on(ctx, name, func(try *attempt, key *string) error {
		count = 0
		span := fmt.Sprintf("%d-%d", offset, offset+int64(max(len(out), 1))-1)
		reply, err := b.client.GetObject(try, &s3.GetObjectInput{Bucket: &b.name, Key: key, Range: aws.String("bytes=" + span)})
		if status(err) == http.StatusRequestedRangeNotSatisfiable {
			return nil
		} else if err != nil {
			return err
		}
		defer reply.Body.Close()
		if reply.ContentLength == nil || reply.ContentRange == nil && offset > 0 && *reply.ContentLength > 0 {
			return fault.Other.Errorf("the store ignores ranged reads")
		}
		count, err = io.ReadFull(try.receiving(reply.Body), out[:max(min(int64(len(out)), *reply.ContentLength), 0)])
		return err
	})
	return count, err
}

func (b *bucket) List(ctx context.Context, prefix, after string, limit int) (page []Object, err error) {
	query := &s3.ListObjectsV2Input{Bucket: &b.name, Prefix: aws.String(b.prefix + prefix)}
	if after != "" {
		query.StartAfter = aws.String(b.prefix + after)
	}
	// A page may be short, or even empty, before the end.
	for more := true; more && len(page) < limit; {
		query.MaxKeys = aws.Int32(int32(limit - len(page)))
		var reply *s3.ListObjectsV2Output
		err := b.retry(ctx, prefix, func(try *attempt) error {
			reply, err = b.client.ListObjectsV2(try, query)
			return err
		})
		if err != nil {
			return nil, err
		}
		for _, entry := range reply.Contents {
			// A console makes a folder as an empty object with the folder's name.
			if name := strings.TrimPrefix(aws.ToString(entry.Key), b.prefix); name != "" && !strings.HasSuffix(name, "/") {
				page = append(page, Object{name, aws.ToInt64(entry.Size), aws.ToTime(entry.LastModified)})
			}
		}
		next := aws.ToString(reply.NextContinuationToken)
		if more = aws.ToBool(reply.IsTruncated); more && (next == "" || next == aws.ToString(query.ContinuationToken)) {
			return nil, fault.Other.Errorf("the listing of %s does not advance", b.URL(prefix))
		}
		query.ContinuationToken = &next
	}
	return page, nil
}

func (b *bucket) Delete(ctx context.Context, name string) error {
	return b.DeleteVersion(ctx, Version{Name: name})
}
