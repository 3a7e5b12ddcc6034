#include "tls_diagnosis.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <chrono>
#include <memory>
#include <thread>

namespace simyard::client {
namespace {

constexpr std::chrono::milliseconds kDiagnosisTimeout{2'000}, kDiagnosisPollInterval{5};

std::string describe_verification_error(long code) {
  if (code == X509_V_ERR_CERT_HAS_EXPIRED) return "its TLS certificate has expired";
  if (code == X509_V_ERR_CERT_NOT_YET_VALID) return "its TLS certificate is not yet valid";
  return std::string("its TLS certificate is not trusted (") + X509_verify_cert_error_string(code) +
         "); set ca_path or SIMYARD_TLS_CA to the PEM file of the authority that signed it";
}

}  // namespace

std::optional<std::string> diagnose_tls_handshake(const std::string& target,
                                                  const std::string& ca_path) {
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context(SSL_CTX_new(TLS_client_method()),
                                                                  SSL_CTX_free);
  if (!context) return {};
  SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
  SSL_CTX_set_quiet_shutdown(context.get(), 1);  // a write to a closed socket would raise SIGPIPE
  const int loaded = ca_path.empty()
                         ? SSL_CTX_set_default_verify_paths(context.get())
                         : SSL_CTX_load_verify_locations(context.get(), ca_path.c_str(), nullptr);
  if (!loaded) return "cannot read a PEM certificate from " + ca_path;

  const std::unique_ptr<BIO, decltype(&BIO_free_all)> connection(BIO_new_ssl_connect(context.get()),
                                                                 BIO_free_all);
  if (!connection) return {};
  SSL* session = nullptr;
  BIO_get_ssl(connection.get(), &session);
  SSL_set_tlsext_host_name(session, target.substr(0, target.rfind(':')).c_str());
  BIO_set_conn_hostname(connection.get(), target.c_str());
  BIO_set_nbio(connection.get(), 1);
  ERR_clear_error();
  const auto deadline = std::chrono::steady_clock::now() + kDiagnosisTimeout;
  while (BIO_do_handshake(connection.get()) <= 0 && BIO_should_retry(connection.get()) &&
         std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(kDiagnosisPollInterval);
  }

  if (BIO_should_retry(connection.get())) return "it did not answer the TLS handshake";
  const unsigned long error = ERR_peek_error();
  ERR_clear_error();
  if (const long code = SSL_get_verify_result(session); code != X509_V_OK) {
    return describe_verification_error(code);
  }
  if (ERR_GET_REASON(error) == SSL_R_WRONG_VERSION_NUMBER) {
    return "it does not use TLS; remove tls:// from the address";
  }
  const char* reason = error ? ERR_reason_error_string(error) : nullptr;
  if (!reason) return {};
  return std::string("the TLS handshake failed: ") + reason;
}

}  // namespace simyard::client
