# frozen_string_literal: true

module Sidefetch
  module Holes
    # A secret that tells an anonymous visitor's browser from others when its session has been replaced.
    # Two tabs that arrive together each get one. Their names differ, so neither overwrites the other.
    class BrowserCookie
      NAME = /\Asidefetch_\h{8}\z/
      SECRET = /\A\h{32}\z/

      def initialize(request)
        @request = request
      end

      # Sets the cookie if the browser has none.
      def secret = secrets.first || SecureRandom.hex(16).tap { |value| set(value) }

      def holds?(secret) = secrets.any? { |own| ActiveSupport::SecurityUtils.secure_compare(own, secret.to_s) }

      private

      def secrets
        @request.cookies.filter_map { |name, value| value if NAME.match?(name.b) && SECRET.match?(value.to_s.b) }
      end

      def set(value)
        @request.cookie_jar["sidefetch_#{SecureRandom.hex(4)}"] = { value:, httponly: true, secure: @request.ssl? }
      end
    end
  end
end
