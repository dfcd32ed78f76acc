#!/bin/sh
# Makes stores/ with keytool and OpenSSL 3, so that the tests read what the real tools write.
set -e
cd "$(dirname "$0")"
rm -rf stores && mkdir stores && cd stores

# "openssl ca" can backdate, which keeps the tests clear of a slow clock.
mkdir db && : >db/index
printf '%s\n' '[ca]' default_ca=ca database=db/index new_certs_dir=db rand_serial=yes default_md=sha256 \
	copy_extensions=copy policy=policy '[policy]' commonName=supplied >db/config
new() {
	name=$1 extension=$2 && shift 2
	openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj "/CN=$name" -addext "$extension" -keyout "$name.key" -out db/request
	openssl ca -batch -notext -config db/config -startdate 20000101000000Z -enddate 21000101000000Z -in db/request -out "$name.pem" "$@"
}
new ca basicConstraints=CA:true -selfsign -keyfile ca.key
new other basicConstraints=CA:true -selfsign -keyfile other.key
new server subjectAltName=IP:127.0.0.1 -cert ca.pem -keyfile ca.key
new ann basicConstraints=CA:false -cert ca.pem -keyfile ca.key

encrypt() { out=$1 && shift && openssl "$@" -in ann.key -passout pass:hunter2-key -out "$out"; }
encrypt aes.key pkcs8 -topk8
encrypt scrypt.key pkcs8 -topk8 -scrypt
encrypt sha512.key pkcs8 -topk8 -v2prf hmacWithSHA512
encrypt pbe-3des.key pkcs8 -topk8 -v1 PBE-SHA1-3DES
encrypt pbe-md5.key pkcs8 -topk8 -v1 PBE-MD5-DES -provider legacy -provider default
encrypt traditional-aes.key ec -aes256
encrypt traditional-3des.key ec -des3

trust() { out=$1 && shift && keytool -importcert -noprompt -file ca.pem -keystore "$out" -storepass hunter2 "$@"; }
trust trust.jks -storetype JKS
trust trust.p12
trust no-mac.p12 -J-Dkeystore.pkcs12.macAlgorithm=NONE
trust no-mac-plain.p12 -J-Dkeystore.pkcs12.macAlgorithm=NONE -J-Dkeystore.pkcs12.certProtectionAlgorithm=NONE

export12() { out=$1 && shift && openssl pkcs12 -export -passout pass:hunter2 -out "$out" "$@"; }
export12 keys.p12 -in ann.pem -inkey ann.key -certfile ca.pem -name ann
export12 keys-no-mac.p12 -in ann.pem -inkey ann.key -nomac
export12 unmarked.p12 -in ca.pem -nokeys
export12 other.p12 -in other.pem -inkey other.key -name aaa

jks() { keytool -importkeystore -srckeystore "$2" -srcalias "$3" -srcstorepass hunter2 -destkeystore "$1" -deststoretype JKS -deststorepass "$4" -destkeypass "$5"; }
jks keys.jks keys.p12 ann hunter2 hunter2
jks key-password.jks keys.p12 ann hunter2 hunter2-key
LC_ALL=C.UTF-8 jks umlaut.jks keys.p12 ann hunter2ä hunter2ä
jks all.jks other.p12 aaa hunter2 hunter2
jks all.jks keys.p12 ann hunter2 hunter2
trust all.jks
rm -r db ca.key other.key other.p12
