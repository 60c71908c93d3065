# frozen_string_literal: true

module Sidefetch
  module Holes
    # Who is asking. A page puts a claim into each private hole, and a poll checks it. A claim is one of:
    #
    # - the names of the users who are signed in;
    # - for an anonymous visitor, a hash of the session, the browser and whether the session was new;
    # - ANYONE, for HTML that was rendered for no visitor, such as a broadcast.
    class Visitor
      ANYONE = "anyone"

      def initialize(controller)
        @controller = controller
        @request = controller.request
      end

      # Called on the page, because a poll sets no cookie and so can start neither a session nor a CSRF token.
      def claim
        @request.env["sidefetch.visitor"] ||= begin
          # First, since Devise drops the CSRF token when it signs a user in from a cookie.
          users = Users.names(@controller)
          start_session if session?
          users.presence || anonymous_claim
        end
      end

      # In a poll: gives the holes inside a fragment the claim of the hole around them, which needs no new cookie.
      def hand_down(claim)
        @request.env["sidefetch.visitor"] = claim && (users.presence || claim)
      end

      def matches?(claim)
        case claim
        when nil then false
        when ANYONE then true
        when Hash then claim["session"] == session_name || session_replaced?(claim)
        else (Array(claim) - users - [session_name]).empty?
        end
      end

      private

      def users = @users ||= Users.names(@controller)

      def session = @request.session

      def session? = session.respond_to?(:id) && session.try(:enabled?) != false

      def session_name = ("session #{session.id}" if session? && session.id)

      def start_session
        # A session has no id until something is written to it.
        session[:sidefetch] = true unless session.id
        @controller.send(:form_authenticity_token) if @controller.send(:protect_against_forgery?)
      end

      def anonymous_claim
        unless session_name
          raise PrivateHoleError, "There is no session or current user to tie this hole to. " \
                                  "Set config.current_user, or add public: true if anyone may see it."
        end
        { "session" => session_name, "browser" => BrowserCookie.new(@request).secret, "new" => new_session? }
      end

      # It began with this request, or holds nothing of the app's.
      def new_session?
        !@request.cookies.key?(::Rails.application.config.session_options[:key] || "_session_id") ||
          (session.to_hash.keys.map(&:to_s) - %w[session_id _csrf_token flash sidefetch]).empty?
      end

      # Another tab may have started a session at the same moment, or signed in. A session that held something and has
      # merely ended may be a sign-out of a kind that we cannot see, so its holes end with it.
      def session_replaced?(claim)
        BrowserCookie.new(@request).holds?(claim["browser"]) && (claim["new"] || users.any?)
      end
    end
  end
end
