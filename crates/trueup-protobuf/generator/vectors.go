package main

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"reflect"
	"time"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
)

type message interface {
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

// vectors encodes each kind both ways with Kubernetes' own code, one JSON line a vector. A real
// server accepts only valid objects, so it can never show every field. These do.
func vectors(kinds []kind) []byte {
	var out bytes.Buffer
	zip, _ := gzip.NewWriterLevel(&out, gzip.BestCompression)
	for _, k := range kinds {
		for _, f := range []filler{
			{name: "nothing set"},
			{name: "collections of zero values", collections: true},
			{name: "pointers to zero values", collections: true, pointers: true},
			{name: "everything set", collections: true, pointers: true, scalars: true},
		} {
			filled := reflect.New(k.Type)
			f.fill(filled.Elem(), 0)
			// What a server sends has been through its storage, which is protobuf.
			stored, err := filled.Interface().(message).Marshal()
			check(err)
			object := reflect.New(k.Type)
			check(object.Interface().(message).Unmarshal(stored))
			wire, err := object.Interface().(message).Marshal()
			check(err)
			setKinds(object.Elem(), k.apiVersion)
			check(json.NewEncoder(zip).Encode(map[string]any{
				"name": f.name, "protobuf": wire, "json": object.Interface(),
			}))
		}
	}
	check(zip.Close())
	return out.Bytes()
}

// setKinds does what the server does: it names the object's kind, and that of a StatefulSet's claims.
func setKinds(v reflect.Value, apiVersion string) {
	v.FieldByName("TypeMeta").Set(reflect.ValueOf(meta.TypeMeta{APIVersion: apiVersion, Kind: v.Type().Name()}))
	if v.Type().Name() == "StatefulSet" {
		claims := v.FieldByName("Spec").FieldByName("VolumeClaimTemplates").Interface().([]core.PersistentVolumeClaim)
		for i := range claims {
			setKinds(reflect.ValueOf(&claims[i]).Elem(), "v1")
		}
	}
}

type filler struct {
	name                           string
	collections, pointers, scalars bool
}

// fill derives each value from n, the field's position, so that neighbours can't be mistaken for each other.
func (f filler) fill(v reflect.Value, n int) {
	if _, ok := special[v.Type()]; ok {
		if f.scalars {
			fillSpecial(v.Addr().Interface(), n)
		}
		return
	}
	switch kind := v.Kind(); {
	case kind == reflect.Struct:
		for i := range v.NumField() {
			f.fill(v.Field(i), i)
		}
	case kind == reflect.Pointer && f.pointers:
		v.Set(reflect.New(v.Type().Elem()))
		f.fill(v.Elem(), n)
	case kind == reflect.Slice && f.collections:
		length := 2
		if v.Type().Elem().Kind() == reflect.Struct && v.Type().Elem().NumField() > 2 {
			length = 1 // or the vectors double in size at each level
		}
		v.Set(reflect.MakeSlice(v.Type(), length, length))
		for i := range length {
			f.fill(v.Index(i), n+i)
		}
	case kind == reflect.Map && f.collections:
		v.Set(reflect.MakeMap(v.Type()))
		for i, key := range []string{"", "key"} {
			value := reflect.New(v.Type().Elem()).Elem()
			f.fill(value, n+i)
			v.SetMapIndex(reflect.ValueOf(key).Convert(v.Type().Key()), value)
		}
	case kind == reflect.Bool && f.scalars:
		v.SetBool(true)
	case kind == reflect.String && f.scalars:
		v.SetString(fmt.Sprint("é", n))
	case v.CanInt() && f.scalars:
		v.SetInt(int64(n*100 - 150))
	}
}

func fillSpecial(pointer any, n int) {
	moment := time.Unix(int64(n-3)*400_000_000, 120_000)
	switch p := pointer.(type) {
	case *[]byte:
		*p = []byte{0xff, 0xfe, 0, byte(n)}
	case *meta.Time:
		*p = meta.NewTime(moment)
	case *meta.MicroTime:
		*p = meta.NewMicroTime(moment)
	case *resource.Quantity:
		*p = resource.MustParse(fmt.Sprint(n, ".5Gi"))
	case *intstr.IntOrString:
		*p = []intstr.IntOrString{intstr.FromInt(-n), intstr.FromString("25%")}[n%2]
	default:
		if _, ok := pointer.(*runtime.RawExtension); ok {
			check(json.Unmarshal([]byte(`{"a":[1.5,null,"b"]}`), pointer))
		} else {
			check(json.Unmarshal([]byte(`{"f:spec":{}}`), pointer))
		}
	}
}
