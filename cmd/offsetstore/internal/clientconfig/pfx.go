package clientconfig

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/binary"
	"slices"
	"unicode/utf16"

	"software.sslmate.com/src/go-pkcs12"
)

// go-pkcs12 decrypts only inside a whole store with a MAC. This file builds that
// envelope (RFC 7292) in memory, around content that lacks it.

var (
	oidData        = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 7, 1}
	oidShroudedKey = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 12, 10, 1, 2}
	oidSHA256      = asn1.ObjectIdentifier{2, 16, 840, 1, 101, 3, 4, 2, 1}
)

type pfx struct {
	Version  int
	AuthSafe contentInfo
	MAC      asn1.RawValue `asn1:"optional"`
}

type contentInfo struct {
	Type    asn1.ObjectIdentifier
	Content []byte `asn1:"explicit,tag:0"`
}

type macData struct {
	Digest digestInfo
	Salt   []byte
}

type digestInfo struct {
	Algorithm pkix.AlgorithmIdentifier
	Digest    []byte
}

type safeBag struct {
	Type  asn1.ObjectIdentifier
	Value asn1.RawValue
}

// marshal cannot fail for these types.
func marshal[T pfx | macData | []safeBag | []contentInfo](value T) []byte {
	der, _ := asn1.Marshal(value)
	return der
}

// contentWithoutMAC is false for a store with anything at all after its
// content, so a damaged MAC is never taken for an absent one.
func contentWithoutMAC(store []byte) (content []byte, ok bool) {
	var p pfx
	if _, err := asn1.Unmarshal(store, &p); err != nil {
		return nil, false
	}
	return p.AuthSafe.Content, bytes.Equal(store, marshal(pfx{Version: 3, AuthSafe: contentInfo{oidData, p.AuthSafe.Content}}))
}

// seal returns a store of the content. With no salt and one iteration, the key
// derivation of the RFC's appendix B.2 comes down to a single hash.
func seal(content []byte, password string) []byte {
	const block, purposeMAC = sha256.BlockSize, 3
	var bmp []byte
	for _, unit := range utf16.Encode([]rune(password + "\x00")) {
		bmp = binary.BigEndian.AppendUint16(bmp, unit)
	}
	wholeBlocks := (len(bmp) + block - 1) / block * block
	key := sha256.Sum256(slices.Concat(bytes.Repeat([]byte{purposeMAC}, block), bytes.Repeat(bmp, block)[:wholeBlocks]))
	mac := hmac.New(sha256.New, key[:])
	mac.Write(content)
	digest := digestInfo{pkix.AlgorithmIdentifier{Algorithm: oidSHA256}, mac.Sum(nil)}
	return marshal(pfx{3, contentInfo{oidData, content}, asn1.RawValue{FullBytes: marshal(macData{Digest: digest})}})
}

// decryptAsPKCS12 returns the DER of an encrypted PKCS8 key.
func decryptAsPKCS12(encrypted []byte, password string) ([]byte, error) {
	bag := safeBag{oidShroudedKey, asn1.RawValue{Class: asn1.ClassContextSpecific, IsCompound: true, Bytes: encrypted}}
	// ToPEM wants two lists of bags, the second for certificates.
	content := marshal([]contentInfo{{oidData, marshal([]safeBag{bag})}, {oidData, marshal([]safeBag{})}})
	blocks, err := pkcs12.ToPEM(seal(content, password), password) //nolint:staticcheck // No other call reads a key that has no certificate.
	if err != nil {
		return nil, err
	}
	return blocks[0].Bytes, nil
}
