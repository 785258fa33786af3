// A KMS v2 plugin on Kubernetes' own server, with its keys in a file that tests rewrite.
//
//	kms-plugin SOCKET STATE
package main

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"time"

	"k8s.io/kms/pkg/service"
)

// The nonce travels in an annotation, so a client that drops those decrypts nothing.
const nonceAnnotation = "nonce.topicveil.dev"

type state struct {
	// The last one encrypts.
	Keys    []string
	Version string
	Healthz string
}

// The path of the state.
type plugin string

func (p plugin) read() (s state, err error) {
	text, err := os.ReadFile(string(p))
	if err == nil {
		err = json.Unmarshal(text, &s)
	}
	return s, err
}

func (s state) current() string { return s.Keys[len(s.Keys)-1] }

func (s state) cipher(id string) (cipher.AEAD, error) {
	if !slices.Contains(s.Keys, id) {
		return nil, fmt.Errorf("there is no key «%s»", id)
	}
	key := sha256.Sum256([]byte(id))
	block, err := aes.NewCipher(key[:])
	if err != nil {
		return nil, err
	}
	return cipher.NewGCM(block)
}

func (p plugin) Status(context.Context) (*service.StatusResponse, error) {
	s, err := p.read()
	if err != nil {
		return nil, err
	}
	return &service.StatusResponse{Version: s.Version, Healthz: s.Healthz, KeyID: s.current()}, nil
}

func (p plugin) Encrypt(_ context.Context, uid string, data []byte) (*service.EncryptResponse, error) {
	// The API server sends no more, and a plugin for RSA or a TPM has room for little more.
	if uid == "" || len(data) > 32 {
		return nil, errors.New("send a UID and at most 32 bytes")
	}
	s, err := p.read()
	if err != nil {
		return nil, err
	}
	aead, err := s.cipher(s.current())
	if err != nil {
		return nil, err
	}
	nonce := make([]byte, aead.NonceSize())
	rand.Read(nonce)
	return &service.EncryptResponse{
		Ciphertext:  aead.Seal(nil, nonce, data, nil),
		KeyID:       s.current(),
		Annotations: map[string][]byte{nonceAnnotation: nonce},
	}, nil
}

func (p plugin) Decrypt(_ context.Context, _ string, request *service.DecryptRequest) ([]byte, error) {
	s, err := p.read()
	if err != nil {
		return nil, err
	}
	aead, err := s.cipher(request.KeyID)
	if err != nil {
		return nil, err
	}
	nonce := request.Annotations[nonceAnnotation]
	if len(nonce) != aead.NonceSize() {
		return nil, errors.New("the annotation is missing")
	}
	return aead.Open(nil, nonce, request.Ciphertext, nil)
}

func main() {
	log.Fatal(service.NewGRPCService(os.Args[1], 5*time.Second, plugin(os.Args[2])).ListenAndServe())
}
