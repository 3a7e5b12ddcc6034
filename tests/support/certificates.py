"""TLS certificates for test servers, made with the openssl program."""

import subprocess

from tests.support.programs import require_program

NEW_KEY_OPTIONS = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes")


def run_openssl(*arguments, standard_input=None):
    command = [require_program("openssl"), *arguments]
    return subprocess.run(command, input=standard_input, capture_output=True, check=True).stdout


def create_authority(directory, name):
    """Write a self-signed NAME.pem and its NAME.key, and return the certificate's path."""
    path = directory / f"{name}.pem"
    outputs = "-out", path, "-keyout", path.with_suffix(".key")
    run_openssl("req", "-x509", *NEW_KEY_OPTIONS, "-subj", f"/CN={name}", *outputs)
    return path


def issue_certificate(authority_path, name, alternative_names, valid_days=1):
    """Write NAME.pem and NAME.key beside the authority's, and return the certificate's path."""
    path = authority_path.with_stem(name)
    subject = "-subj", f"/CN={name}", "-addext", f"subjectAltName={alternative_names}"
    request = run_openssl(
        "req", "-new", *NEW_KEY_OPTIONS, *subject, "-keyout", path.with_suffix(".key")
    )
    signer = "-CA", authority_path, "-CAkey", authority_path.with_suffix(".key")
    options = "-copy_extensions", "copy", "-days", str(valid_days), "-out", path
    run_openssl("x509", "-req", *signer, *options, standard_input=request)
    return path
