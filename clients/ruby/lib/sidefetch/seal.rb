# frozen_string_literal: true

module Sidefetch
  # Encrypts and authenticates what a browser holds for us. Only JSON goes in, so opening one builds no objects.
  class Seal
    NONCE_BYTES = 12
    TAG_BYTES = 16

    def self.expiry = Clock.unix_ms + (Sidefetch.config.token_lifetime.to_f * 1000).round

    def initialize(purpose)
      @purpose = purpose
    end

    # +expires_at+ is in Unix milliseconds, or nil for never.
    def close(contents, expires_at:)
      nonce = SecureRandom.bytes(NONCE_BYTES)
      cipher = start(:encrypt, nonce)
      secret = cipher.update(JSON.generate([expires_at, contents])) + cipher.final
      [nonce + cipher.auth_tag + secret].pack("m0").tr("+/=", "-_.")
    end

    # Returns nil for a token that is altered, expired, or made for another purpose or app.
    def open(token, even_if_expired: false)
      nonce, tag, secret = decode(token)&.unpack("a#{NONCE_BYTES}a#{TAG_BYTES}a*")
      return if secret.nil? || secret.empty?

      cipher = start(:decrypt, nonce)
      cipher.auth_tag = tag
      expires_at, contents = JSON.parse((cipher.update(secret) + cipher.final).force_encoding("UTF-8"))
      contents if even_if_expired || expires_at.nil? || Clock.unix_ms < expires_at
    rescue OpenSSL::Cipher::CipherError
      nil
    end

    private

    def decode(token)
      token.b.tr("-_.", "+/=").unpack1("m0") if token.is_a?(String)
    rescue ArgumentError
      nil
    end

    def start(direction, nonce)
      cipher = OpenSSL::Cipher.new("aes-256-gcm").public_send(direction)
      cipher.key = key
      cipher.iv = nonce
      cipher
    end

    def key
      secret = Sidefetch.config.token_secret || Sidefetch.config.secret
      raise ConfigurationError, "Tickets need SIDEFETCH_SECRET or config.token_secret" unless secret

      secret = secret.call if secret.respond_to?(:call)
      known = @known
      known = @known = [secret, OpenSSL::HMAC.digest("SHA256", secret, @purpose)] unless known&.first == secret
      known.last
    end
  end
end
