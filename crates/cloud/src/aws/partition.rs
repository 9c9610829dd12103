//! AWS partitions and their DNS names, from the SDKs' `partitions.json`.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Partition {
    /// As it appears in an ARN.
    pub id: &'static str,
    pub dns_suffix: &'static str,
    pub dual_stack_suffix: &'static str,
    /// Where calls to IAM are signed for.
    pub home_region: &'static str,
}

const BY_REGION_PREFIX: [(&str, &str, &str, &str, &str); 7] = [
    ("cn-", "aws-cn", "amazonaws.com.cn", "api.amazonwebservices.com.cn", "cn-north-1"),
    ("eusc-", "aws-eusc", "amazonaws.eu", "api.amazonwebservices.eu", "eusc-de-east-1"),
    ("us-gov-", "aws-us-gov", "amazonaws.com", "api.aws", "us-gov-west-1"),
    ("us-iso-", "aws-iso", "c2s.ic.gov", "api.aws.ic.gov", "us-iso-east-1"),
    ("us-isob-", "aws-iso-b", "sc2s.sgov.gov", "api.aws.scloud", "us-isob-east-1"),
    ("eu-isoe-", "aws-iso-e", "cloud.adc-e.uk", "api.cloud-aws.adc-e.uk", "eu-isoe-west-1"),
    ("us-isof-", "aws-iso-f", "csp.hci.ic.gov", "api.aws.hci.ic.gov", "us-isof-south-1"),
];

impl Partition {
    pub fn of_region(region: &str) -> Self {
        let found = BY_REGION_PREFIX.into_iter().find(|(prefix, ..)| region.starts_with(prefix));
        let (_, id, dns_suffix, dual_stack_suffix, home_region) =
            found.unwrap_or(("", "aws", "amazonaws.com", "api.aws", "us-east-1"));
        Self { id, dns_suffix, dual_stack_suffix, home_region }
    }

    /// A service's public endpoint, as its `endpoint-rule-set-1.json` gives it.
    pub fn endpoint(self, prefix: &str, region: &str, fips: bool, dual_stack: bool) -> String {
        if prefix == "iam" {
            return self.iam_endpoint(fips, dual_stack);
        }
        // These ordinary endpoints of GovCloud are its FIPS ones, and have no `-fips` twin.
        let is_fips_already = self.id == "aws-us-gov"
            && !dual_stack
            && matches!(prefix, "sts" | "eks" | "ssm" | "ec2" | "elasticloadbalancing" | "portal.sso" | "oidc");
        let service = match prefix {
            _ if !fips || is_fips_already => prefix.to_owned(),
            "eks" if self.id == "aws" && !dual_stack => "fips.eks".to_owned(),
            _ => format!("{prefix}-fips"),
        };
        let ordinary = format!("{region}.{}", self.dns_suffix);
        let domain = match (prefix, self.id) {
            _ if !dual_stack => ordinary,
            ("s3", _) => format!("dualstack.{ordinary}"),
            // Its ordinary names have IPv6 addresses too.
            ("secretsmanager", "aws" | "aws-us-gov") => ordinary,
            ("secretsmanager", "aws-cn") if !fips => ordinary,
            _ => format!("{region}.{}", self.dual_stack_suffix),
        };
        format!("https://{service}.{domain}")
    }

    /// IAM has one endpoint for a whole partition, named as its endpoint rules say.
    fn iam_endpoint(self, fips: bool, dual_stack: bool) -> String {
        let suffix = if dual_stack { self.dual_stack_suffix } else { self.dns_suffix };
        let host = match (self.id, fips, dual_stack) {
            ("aws-us-gov", ..) => "iam.us-gov".to_owned(),
            ("aws", true, true) => "iam-fips.global".to_owned(),
            ("aws" | "aws-cn" | "aws-eusc", false, true) => "iam.global".to_owned(),
            ("aws-iso" | "aws-iso-b", true, false) => format!("iam-fips.{}", self.home_region),
            (_, true, _) => "iam-fips".to_owned(),
            ("aws", ..) | (_, _, true) => "iam".to_owned(),
            _ => format!("iam.{}", self.home_region),
        };
        format!("https://{host}.{suffix}")
    }
}
