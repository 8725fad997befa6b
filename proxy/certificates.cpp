#include "proxy/certificates.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "lib/base/files.h"
#include "lib/base/random.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "proxy/rules.h"

namespace mayfly::proxy {
namespace {

using Bio = Owned<BIO, BIO_free>;
using Extensions = std::initializer_list<std::pair<int, const char*>>;

constexpr std::size_t max_file_size = 2 * MiB;

// Fills in the fields that every certificate has. Its validity starts a day back, for a guest whose clock is
// behind, and stays under the 398 days that some clients insist on.
bool describe(X509* certificate, const std::string& common_name, const Key& key) {
  const Owned<BIGNUM, BN_free> serial(::BN_bin2bn(bytes_of("\x01" + random_bytes(15)), 16, nullptr));
  return certificate != nullptr && serial && ::X509_set_version(certificate, X509_VERSION_3) == 1 &&
         ::BN_to_ASN1_INTEGER(serial.get(), ::X509_get_serialNumber(certificate)) != nullptr &&
         ::X509_time_adj_ex(::X509_getm_notBefore(certificate), -1, 0, nullptr) != nullptr &&
         ::X509_time_adj_ex(::X509_getm_notAfter(certificate), 396, 0, nullptr) != nullptr &&
         ::X509_NAME_add_entry_by_NID(::X509_get_subject_name(certificate), NID_commonName, MBSTRING_UTF8,
                                      bytes_of(common_name), -1, -1, 0) == 1 &&
         ::X509_set_pubkey(certificate, key.get()) == 1;
}

bool sign(X509* certificate, X509* issuer, const Key& issuer_key, Extensions extensions) {
  X509V3_CTX context{};
  ::X509V3_set_ctx(&context, issuer, certificate, nullptr, nullptr, 0);
  for (const auto& [id, value] : extensions) {
    const Owned<X509_EXTENSION, X509_EXTENSION_free> extension(
        ::X509V3_EXT_conf_nid(nullptr, &context, id, value));
    if (!extension || ::X509_add_ext(certificate, extension.get(), -1) != 1) return false;
  }
  return ::X509_set_issuer_name(certificate, ::X509_get_subject_name(issuer)) == 1 &&
         ::X509_sign(certificate, issuer_key.get(), ::EVP_sha256()) > 0;
}

}  // namespace

Failure fail_openssl(std::string_view message) {
  const char* reason = ::ERR_reason_error_string(::ERR_peek_last_error());
  ::ERR_clear_error();
  return fail("{}: {}", message, reason != nullptr ? reason : "the connection ended");
}

Result<std::vector<Certificate>> read_certificates(const std::string& path) {
  const std::string bytes = TRY(read_file(path, max_file_size));
  std::vector<Certificate> certificates;
  const unsigned char* der = bytes_of(bytes);
  if (bytes.starts_with('\x30')) {
    if (X509* one = ::d2i_X509(nullptr, &der, static_cast<long>(bytes.size()))) {
      certificates.emplace_back(one);
      return certificates;
    }
  }
  const std::string text = decode_text_file(bytes);
  const Bio pem(::BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
  const auto no_password = [](char*, int, int, void*) { return 0; };
  while (X509* next = ::PEM_read_bio_X509_AUX(pem.get(), nullptr, no_password, nullptr)) {
    certificates.emplace_back(next);
  }
  if (ERR_GET_REASON(::ERR_peek_last_error()) != PEM_R_NO_START_LINE) {
    return fail_openssl(fmt::format("certificate {} is damaged", certificates.size() + 1));
  }
  ::ERR_clear_error();
  if (certificates.empty()) return fail("it holds no certificate in PEM or DER");
  return certificates;
}

std::string to_pem(const Certificate& certificate) {
  const Bio text(::BIO_new(::BIO_s_mem()));
  char* start = nullptr;
  if (!text || ::PEM_write_bio_X509(text.get(), certificate.get()) != 1) return "";
  const long size = BIO_get_mem_data(text.get(), &start);
  return {start, static_cast<std::size_t>(size)};
}

Result<Key> make_key() {
  Key key(::EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
  if (!key) return fail_openssl("cannot make a key");
  return key;
}

Result<CertificateAuthority> CertificateAuthority::create() {
  CertificateAuthority authority;
  authority.key_ = TRY(make_key());
  authority.certificate_.reset(::X509_new());
  X509* own = authority.certificate_.get();
  const Extensions extensions = {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                                 {NID_key_usage, "critical,keyCertSign,cRLSign"},
                                 {NID_subject_key_identifier, "hash"}};
  if (!describe(own, "Mayfly sandbox CA " + random_hex(4), authority.key_) ||
      !sign(own, own, authority.key_, extensions)) {
    return fail_openssl("cannot make the sandbox's CA");
  }
  return authority;
}

std::string CertificateAuthority::save() const {
  const Bio text(::BIO_new(::BIO_s_mem()));
  char* start = nullptr;
  if (!text || ::PEM_write_bio_PrivateKey(text.get(), key_.get(), nullptr, nullptr, 0, nullptr, nullptr) != 1)
    return "";
  const long size = BIO_get_mem_data(text.get(), &start);
  return std::string(start, size) + to_pem(certificate_);
}

Result<CertificateAuthority> CertificateAuthority::load(std::string_view pem) {
  const Bio text(::BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
  const auto no_password = [](char*, int, int, void*) { return 0; };
  CertificateAuthority authority;
  authority.key_.reset(::PEM_read_bio_PrivateKey(text.get(), nullptr, no_password, nullptr));
  authority.certificate_.reset(::PEM_read_bio_X509(text.get(), nullptr, no_password, nullptr));
  if (!authority.key_ || !authority.certificate_) return fail_openssl("cannot read the parent's CA");
  return authority;
}

Result<Certificate> CertificateAuthority::issue(const std::string& host, const Key& key) const {
  Certificate leaf(::X509_new());
  const std::string alternative_name = (Address::parse(host) ? "IP:" : "DNS:") + host;
  const Extensions extensions = {{NID_basic_constraints, "critical,CA:FALSE"},
                                 {NID_key_usage, "critical,digitalSignature"},
                                 {NID_ext_key_usage, "serverAuth"},
                                 {NID_subject_alt_name, alternative_name.c_str()},
                                 {NID_subject_key_identifier, "hash"},
                                 {NID_authority_key_identifier, "keyid:always"}};
  if (!describe(leaf.get(), host.substr(0, ub_common_name), key) ||
      !sign(leaf.get(), certificate_.get(), key_, extensions)) {
    return fail_openssl("cannot make a certificate for " + host);
  }
  return leaf;
}

}  // namespace mayfly::proxy
