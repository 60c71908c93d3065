# frozen_string_literal: true

module Sidefetch
  module Holes
    # Keeps a poll from setting any cookie. One that arrived late would put back the session as it was when the poll
    # left, and undo what the visitor has done since. As the outermost middleware it covers the others too.
    class NoCookies
      def self.apply_to(request)
        request.set_header("sidefetch.no_cookies", true)
        # Spares a session that is kept on the server as well.
        request.session_options[:skip] = true
      end

      def initialize(app)
        @app = app
      end

      def call(env)
        response = @app.call(env)
        %w[Set-Cookie set-cookie].each { |name| response[1].delete(name) } if env["sidefetch.no_cookies"]
        response
      end
    end
  end
end
